// The dot products of all pairs of a row's vectors. One thread for each float of the result.

struct Arguments {
    to: Sink,
    x: View,
    dy: View,
    vectors: u32,
    dim: u32,
}

// The number of pairs among `count` vectors, which is also where those of vector `count` start.
fn pairs_among(count: u32) -> u32 {
    return count * (count - 1u) / 2u;
}

fn kernel_forward() {
    let row = item / pairs_among(args.vectors);
    let pair = item % pairs_among(args.vectors);
    if row >= rows {
        return;
    }
    // The root may be rounded to either side.
    var later = u32(0.5 + sqrt(0.25 + 2.0 * f32(pair)));
    later -= u32(pairs_among(later) > pair);
    later += u32(pairs_among(later + 1u) <= pair);
    let earlier = pair - pairs_among(later);
    var sum = 0.0;
    for (var part = 0u; part < args.dim; part++) {
        sum += load(args.x, row, later * args.dim + part) * load(args.x, row, earlier * args.dim + part);
    }
    store(args.to.view, row, pair, sum);
}

fn kernel_input_gradient() {
    let row = item / (args.vectors * args.dim);
    let column = item % (args.vectors * args.dim);
    if row >= rows {
        return;
    }
    let own = column / args.dim;
    var sum = 0.0;
    for (var other = 0u; other < args.vectors; other++) {
        if other != own {
            let pair = pairs_among(max(own, other)) + min(own, other);
            sum += load(args.dy, row, pair) * load(args.x, row, other * args.dim + column % args.dim);
        }
    }
    put(args.to, row, column, sum);
}
