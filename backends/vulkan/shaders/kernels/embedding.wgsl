// Pooled embeddings. One thread for each float of the result.

struct Arguments {
    to: Sink,
    dy: View,
    width: u32,
    dim: u32,
    // In the constants: each field's slot, and each slot's field.
    slots: u32,
    fields: u32,
    column: u32,
    is_mean: u32,
}

fn kernel_forward() {
    let row = item / args.width;
    let column = item % args.width;
    if row >= rows {
        return;
    }
    let keys = keys_of_slot(row, constants[args.slots + column / args.dim]);
    var sum = 0.0;
    for (var number = keys.x; number < keys.y; number++) {
        sum += scaled(key(number), args.column + column % args.dim);
    }
    if args.is_mean != 0u && keys.y > keys.x + 1u {
        sum /= f32(keys.y - keys.x);
    }
    store(args.to.view, row, column, sum);
}

// Each table row gathers from its uses, so no two threads add to one float.
fn kernel_table_gradient() {
    let table_row = item / args.dim;
    let part = item % args.dim;
    let uses = uses_of(table_row);
    var sum = 0.0;
    for (var number = uses.x; number < uses.y; number++) {
        let key = used_key(number);
        let field = constants[args.fields + key.slot];
        if field != NONE {
            var share = key.value;
            if args.is_mean != 0u {
                let pooled = keys_of_slot(key.row, key.slot);
                share /= f32(pooled.y - pooled.x);
            }
            sum += share * load(args.dy, key.row, field * args.dim + part);
        }
    }
    if table_row < integer(TABLE_ROWS) {
        put(args.to, table_row, part, sum);
    }
}
