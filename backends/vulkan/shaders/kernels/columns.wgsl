// Sums over a lane's rows: the gradients of biases, gains and single runs of weights. One workgroup for each strip.

struct Arguments {
    to: u32,
    width: u32,
    a: View,
    // Each of its floats serves `repeats` columns in a row.
    b: View,
    repeats: u32,
}

fn kernel_sum() {
    sum_column(false);
}

fn kernel_sum_of_products() {
    sum_column(true);
}

fn sum_column(has_factor: bool) {
    let column = min(strip_column(), args.width - 1u);
    var share = 0.0;
    for (var row = thread / STRIP; row < rows; row += STRIP_DEPTH) {
        var term = load(args.a, row, column);
        if has_factor {
            term *= load(args.b, row, column / args.repeats);
        }
        share += term;
    }
    let sum = strip_sum(share);
    if thread < STRIP && strip_column() < args.width {
        floats[base + args.to + column] = sum;
    }
}
