// One head: its scores and, while training, its losses and the gradient that the backward pass starts from.
// One thread for each row.

struct Arguments {
    // Its place is NONE if nobody needs the gradient.
    to: Sink,
    x: View,
    scores: View,
    // Its place is NONE while scoring.
    losses: View,
    labels: View,
    weight: f32,
    is_log_loss: u32,
}

fn kernel_run() {
    if item >= rows {
        return;
    }
    let x = load(args.x, item, 0u);
    let score = activate(select(0u, SIGMOID, args.is_log_loss != 0u), x);
    store(args.scores, item, 0u, score);
    if args.losses.at == NONE {
        return;
    }
    let label = load(args.labels, item, 0u);
    let weight = args.weight * max(float(call.slab.row_weights + item), 0.0);
    var loss = (x - label) * (x - label);
    var slope = 2.0;
    if args.is_log_loss != 0u {
        loss = max(x, 0.0) - x * label + ln_1p(exp(-abs(x)));
        slope = 1.0;
    }
    store(args.losses, item, 0u, select(weight * loss, x, is_nan(x)));
    if args.to.view.at != NONE {
        put(args.to, item, 0u, slope * weight * (score - label));
    }
}
