// Each input float times its own `dim` weights. One thread for each float of the result.

struct Arguments {
    to: Sink,
    x: View,
    dy: View,
    inputs: u32,
    dim: u32,
    weights: u32,
}

fn kernel_forward() {
    let row = item / (args.inputs * args.dim);
    let column = item % (args.inputs * args.dim);
    if row < rows {
        store(args.to.view, row, column, load(args.x, row, column / args.dim) * weights[args.weights + column]);
    }
}

fn kernel_input_gradient() {
    let row = item / args.inputs;
    let input = item % args.inputs;
    if row < rows {
        var sum = 0.0;
        for (var column = input * args.dim; column < (input + 1u) * args.dim; column++) {
            sum += load(args.dy, row, column) * weights[args.weights + column];
        }
        put(args.to, row, input, sum);
    }
}
