// One weighted sum for each row: a `wide` step, or a layer of one unit.

struct Arguments {
    to: Sink,
    x: View,
    dy: View,
    // Of the input; 0 if there is none.
    width: u32,
    weights: u32,
    bias: u32,
    function: u32,
    // In the constants: each slot's field. NONE if no key is read.
    fields: u32,
    column: u32,
}

// One team for each row.
fn kernel_forward() {
    let row = team_row();
    var share = 0.0;
    if args.fields != NONE {
        let keys = keys_of_row(row);
        for (var number = keys.x + thread % TEAM; number < keys.y; number += TEAM) {
            let key = key(number);
            if constants[args.fields + key.slot] != NONE {
                share += scaled(key, args.column);
            }
        }
    }
    for (var column = thread % TEAM; column < args.width; column += TEAM) {
        share += load(args.x, row, column) * weights[args.weights + column];
    }
    var sum = team_sum(share);
    if args.bias != NONE {
        sum += weights[args.bias];
    }
    if team_has_row() && thread % TEAM == 0u {
        store(args.to.view, row, 0u, activate(args.function, sum));
    }
}

fn kernel_input_gradient() {
    let row = item / args.width;
    let column = item % args.width;
    if row < rows {
        put(args.to, row, column, load(args.dy, row, 0u) * weights[args.weights + column]);
    }
}

// One thread for each table row.
fn kernel_table_gradient() {
    let uses = uses_of(item);
    var sum = 0.0;
    for (var number = uses.x; number < uses.y; number++) {
        let key = used_key(number);
        if constants[args.fields + key.slot] != NONE {
            sum += key.value * load(args.dy, key.row, 0u);
        }
    }
    if item < integer(TABLE_ROWS) {
        put(args.to, item, 0u, sum);
    }
}
