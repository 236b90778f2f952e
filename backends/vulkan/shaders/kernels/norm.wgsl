// Batch and layer normalisation. The forward pass keeps the standardised input for the backward pass.

struct Arguments {
    to: Sink,
    // The input, or in the backward pass the gradient of the value.
    source: View,
    standard: View,
    // Of layer normalisation: each row's 1/√(variance + ε).
    factors: View,
    width: u32,
    epsilon: f32,
    gain: u32,
    bias: u32,
    // Of batch normalisation. Like the gain and the bias, a place in the dense vector.
    statistics: u32,
    // Where the lane's dense gradient lies, which holds its own statistics. NONE while scoring.
    dense_gradient: u32,
}

fn store_normalised(row: u32, column: u32, standard: f32) {
    store(args.standard, row, column, standard);
    store(args.to.view, row, column, weights[args.gain + column] * standard + weights[args.bias + column]);
}

// One team for each row.
fn kernel_layer_forward() {
    let row = team_row();
    var share = 0.0;
    for (var column = thread % TEAM; column < args.width; column += TEAM) {
        share += load(args.source, row, column);
    }
    let mean = team_sum(share) / f32(args.width);
    share = 0.0;
    for (var column = thread % TEAM; column < args.width; column += TEAM) {
        let centred = load(args.source, row, column) - mean;
        share += centred * centred;
    }
    let factor = inverseSqrt(team_sum(share) / f32(args.width) + args.epsilon);
    if !team_has_row() {
        return;
    }
    for (var column = thread % TEAM; column < args.width; column += TEAM) {
        store_normalised(row, column, (load(args.source, row, column) - mean) * factor);
    }
    if thread % TEAM == 0u {
        store(args.factors, row, 0u, factor);
    }
}

fn kernel_layer_input_gradient() {
    let row = team_row();
    var share = vec2(0.0);
    for (var column = thread % TEAM; column < args.width; column += TEAM) {
        let gradient = load(args.source, row, column) * weights[args.gain + column];
        share += gradient * vec2(1.0, load(args.standard, row, column));
    }
    let mean = team_sum(share.x) / f32(args.width);
    let slope = team_sum(share.y) / f32(args.width);
    for (var column = thread % TEAM; column < args.width && team_has_row(); column += TEAM) {
        let gradient = load(args.source, row, column) * weights[args.gain + column];
        let centred = gradient - mean - load(args.standard, row, column) * slope;
        put(args.to, row, column, load(args.factors, row, 0u) * centred);
    }
}

// Writes the count, `count·mean` and `count·variance` of the rows that are not skipped. One workgroup for each strip.
fn kernel_batch_statistics() {
    let column = min(strip_column(), args.width - 1u);
    var share = vec2(0.0);
    for (var row = thread / STRIP; row < rows; row += STRIP_DEPTH) {
        if !is_skipped(row) {
            share += vec2(1.0, load(args.source, row, column));
        }
    }
    let count = strip_sum(share.x);
    let sum = strip_sum(share.y);
    var squares = 0.0;
    for (var row = thread / STRIP; row < rows; row += STRIP_DEPTH) {
        if !is_skipped(row) {
            let centred = load(args.source, row, column) - sum / count;
            squares += centred * centred;
        }
    }
    squares = strip_sum(squares);
    let at = base + args.dense_gradient + args.statistics;
    if thread < STRIP && strip_column() < args.width {
        floats[at + 1u + column] = sum;
        floats[at + 1u + args.width + column] = squares;
    }
    if item == 0u {
        floats[at] = count;
    }
}

fn statistic(place: u32) -> f32 {
    if args.dense_gradient == NONE {
        return weights[args.statistics + place];
    }
    return float(args.dense_gradient + args.statistics + place);
}

// The column's mean and its 1/√(variance + ε).
fn column_moments(column: u32) -> vec2<f32> {
    let count = statistic(0u);
    var moments = vec2(0.0, 1.0);
    if count > 0.0 {
        moments = vec2(statistic(1u + column), statistic(1u + args.width + column)) / count;
    }
    return vec2(moments.x, inverseSqrt(moments.y + args.epsilon));
}

fn kernel_batch_forward() {
    let row = item / args.width;
    let column = item % args.width;
    if row < rows {
        let moments = column_moments(column);
        store_normalised(row, column, (load(args.source, row, column) - moments.x) * moments.y);
    }
}

// It reads the gradients of the gain and the bias, which are the two sums that it needs.
fn kernel_batch_input_gradient() {
    let row = item / args.width;
    let column = item % args.width;
    if row >= rows {
        return;
    }
    var gradient = 0.0;
    if !is_skipped(row) {
        let at = args.dense_gradient + column;
        let sums = vec2(float(at + args.bias), float(at + args.gain));
        let through_statistics = (sums.x + load(args.standard, row, column) * sums.y) / statistic(0u);
        let factor = weights[args.gain + column] * column_moments(column).y;
        gradient = factor * (load(args.source, row, column) - through_statistics);
    }
    put(args.to, row, column, gradient);
}
