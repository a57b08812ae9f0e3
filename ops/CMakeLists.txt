pullback_layer(ops ON engine)
