// Functions of one float. Vulkan promises only an absolute error for `log` near 1, and lets `tanh` overflow.

// By its bits, since a driver may assume that floats are numbers.
fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

// NaN stays NaN: the trainer finds divergence by the loss.
fn activate(function: u32, x: f32) -> f32 {
    var y = x;
    if function == RELU {
        y = max(x, 0.0);
    } else if function == SIGMOID {
        y = sigmoid(x);
    } else if function == TANH {
        y = bounded_tanh(x);
    } else if function == SIGNED_LOG {
        y = sign(x) * ln_1p(abs(x));
    }
    return select(y, x, is_nan(x));
}

// Every slope follows from the value `y`, so a fused layer need not keep its sums.
fn times_slope(function: u32, y: f32, gradient: f32) -> f32 {
    if function == RELU {
        return select(0.0, gradient, y > 0.0);
    } else if function == SIGMOID {
        return gradient * y * (1.0 - y);
    } else if function == TANH {
        return gradient * (1.0 - y * y);
    }
    return gradient * exp(-abs(y));
}

fn sigmoid(x: f32) -> f32 {
    let small = exp(-abs(x));
    return select(1.0, small, x < 0.0) / (1.0 + small);
}

fn bounded_tanh(x: f32) -> f32 {
    let small = exp(-2.0 * abs(x));
    let s = x * x;
    let series = x * (1.0 + s * (-1.0 / 3.0 + s * (2.0 / 15.0 + s * (-17.0 / 315.0 + s * (62.0 / 2835.0)))));
    return select(sign(x) * (1.0 - small) / (1.0 + small), series, abs(x) < 0.25);
}

// For `x ≥ 0`.
fn ln_1p(x: f32) -> f32 {
    let z = x / (2.0 + x);
    let s = z * z;
    let series = z * (2.0 + s * (2.0 / 3.0 + s * (2.0 / 5.0 + s * (2.0 / 7.0 + s * (2.0 / 9.0)))));
    return select(log(1.0 + x), series, x < 0.5);
}
