pullback_layer(allocator ON core)
