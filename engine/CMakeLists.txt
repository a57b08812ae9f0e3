pullback_layer(engine ON kernels)
