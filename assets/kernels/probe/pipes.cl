kernel void produce(write_only pipe uint queue) {
    uint packet = get_global_id(0);
    write_pipe(queue, &packet);
}

// Packets arrive in any order, so each contains the index of its result.
kernel void consume(read_only pipe uint queue, global uint *data) {
    uint packet;
    if (read_pipe(queue, &packet) == 0 && packet < get_global_size(0)) {
        data[packet] = 3 * data[packet] + 1;
    }
}
