// Steps that treat every float alike, and the gradients of those steps. One thread for each float.

struct Arguments {
    to: Sink,
    a: View,
    b: View,
    width: u32,
    function: u32,
    // Of dropout. The key's two words lie in the slab, since they change with the lane and the step.
    mask_key: u32,
    threshold: u32,
    scale: f32,
}

fn operand(view: View) -> f32 {
    return load(view, min(item / args.width, rows - 1u), item % args.width);
}

fn give(value: f32) {
    if item / args.width < rows {
        put(args.to, item / args.width, item % args.width, value);
    }
}

fn kernel_copy() {
    give(operand(args.a));
}

fn kernel_sum() {
    give(operand(args.a) + operand(args.b));
}

fn kernel_multiply() {
    give(operand(args.a) * operand(args.b));
}

fn kernel_map() {
    give(activate(args.function, operand(args.a)));
}

// The hash is that of `DropoutMask::factor`.
fn kernel_drop_out() {
    var x = item * 0x9e3779b9u + integer(args.mask_key);
    x = ((x ^ (x >> 16u)) * 0x85ebca6bu) ^ integer(args.mask_key + 1u);
    x = (x ^ (x >> 13u)) * 0xc2b2ae35u;
    give(operand(args.a) * select(args.scale, 0.0, (x ^ (x >> 16u)) < args.threshold));
}
