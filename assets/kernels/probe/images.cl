constant sampler_t nearest =
    CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;

// Shifts the image one pixel to the left. The last column relies on the sampler's clamp.
kernel void probe(read_only image2d_t source, write_only image2d_t destination) {
    int2 position = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(destination, position, read_imagef(source, nearest, position + (int2)(1, 0)));
}
