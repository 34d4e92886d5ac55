typedef struct Node {
    global struct Node *next;
    uintptr_t value;
} Node;

// Follows the host's pointers, and reverses the list for the host to verify.
kernel void probe(global Node *node, uint count) {
    global Node *previous = 0;
    for (uint position = 0; position < count && node; position++) {
        global Node *next = node->next;
        node->next = previous;
        node->value += position;
        previous = node;
        node = next;
    }
}
