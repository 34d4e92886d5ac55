#ifdef cl_khr_subgroups
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif

// Each work-item checks a reduction of the local ids, and a broadcast from work-item 0.
kernel void probe(global uint *data) {
    uint i = get_global_id(0);
    uint size = get_sub_group_size(), local_id = get_sub_group_local_id();
    uint id_sum = sub_group_reduce_add(local_id + 1);
    uint broadcast_value = sub_group_broadcast(local_id + 7, 0);
    if (id_sum == size * (size + 1) / 2 && broadcast_value == 7) {
        data[i] = 3 * data[i] + 1;
    }
}
