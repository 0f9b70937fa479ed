// MLX's own only wraps built-in functions of Apple's compiler.
