pullback_layer(train ON ops)
