// A factorization machine. A vector's gradient is the sum of the others.

struct Arguments {
    to: Sink,
    x: View,
    dy: View,
    // Of each row's vectors.
    sums: View,
    // Of the input; 0 if there is none.
    width: u32,
    dim: u32,
    // In the constants: each slot's field. NONE if no key is read.
    fields: u32,
    column: u32,
}

// One team for each row. Each vector meets the sum of those before it, so nothing cancels.
fn kernel_forward() {
    let row = team_row();
    let keys = select(vec2(0u), keys_of_row(row), args.fields != NONE);
    var pairs = 0.0;
    for (var part = thread % TEAM; part < args.dim; part += TEAM) {
        var sum = 0.0;
        for (var number = keys.x; number < keys.y; number++) {
            let key = key(number);
            if constants[args.fields + key.slot] != NONE {
                let x = scaled(key, args.column + part);
                pairs += x * sum;
                sum += x;
            }
        }
        for (var column = part; column < args.width; column += args.dim) {
            let x = load(args.x, row, column);
            pairs += x * sum;
            sum += x;
        }
        if team_has_row() {
            store(args.sums, row, part, sum);
        }
    }
    let y = team_sum(pairs);
    if team_has_row() && thread % TEAM == 0u {
        store(args.to.view, row, 0u, y);
    }
}

fn kernel_input_gradient() {
    let row = item / args.width;
    let column = item % args.width;
    if row < rows {
        let others = load(args.sums, row, column % args.dim) - load(args.x, row, column);
        put(args.to, row, column, load(args.dy, row, 0u) * others);
    }
}

fn kernel_table_gradient() {
    let table_row = item / args.dim;
    let part = item % args.dim;
    let uses = uses_of(table_row);
    var sum = 0.0;
    for (var number = uses.x; number < uses.y; number++) {
        let key = used_key(number);
        if constants[args.fields + key.slot] != NONE {
            let others = load(args.sums, key.row, part) - scaled(key, args.column + part);
            sum += key.value * load(args.dy, key.row, 0u) * others;
        }
    }
    if table_row < integer(TABLE_ROWS) {
        put(args.to, table_row, part, sum);
    }
}
