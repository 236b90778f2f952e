// A field-aware factorization machine. Each field's vectors are pooled where they are needed, and never stored.

struct Arguments {
    to: Sink,
    dy: View,
    // For each row and field, its pairs with itself and with the fields before it.
    terms: View,
    dim: u32,
    field_count: u32,
    // The first fields are slots; the others are inputs.
    slot_count: u32,
    // In the constants: each field's slot, each slot's field, and each input's place, stride and width.
    slots: u32,
    fields: u32,
    inputs: u32,
    column: u32,
    // The input whose gradient is wanted.
    field: u32,
}

// One row's vectors in one field: a range of keys, or of the vectors that start at `at`.
struct Members {
    range: vec2<u32>,
    are_keys: bool,
    at: u32,
}

fn vector_width() -> u32 {
    return args.field_count * args.dim;
}

fn input_width(field: u32) -> u32 {
    return constants[args.inputs + 3u * (field - args.slot_count) + 2u];
}

fn members(row: u32, field: u32) -> Members {
    if field < args.slot_count {
        return Members(keys_of_slot(row, constants[args.slots + field]), true, 0u);
    }
    let at = args.inputs + 3u * (field - args.slot_count);
    return Members(vec2(0u, input_width(field) / vector_width()), false, constants[at] + row * constants[at + 1u]);
}

fn member(members: Members, number: u32, column: u32) -> f32 {
    if members.are_keys {
        return scaled(key(number), args.column + column);
    }
    return float(members.at + number * vector_width() + column);
}

// The sum of one float of each member, but for the one numbered `except`.
fn pool(members: Members, column: u32, except: u32) -> f32 {
    var sum = 0.0;
    for (var number = members.range.x; number < members.range.y; number++) {
        sum += select(member(members, number, column), 0.0, number == except);
    }
    return sum;
}

// What the float at `column` of a member of `field` is multiplied by.
fn partners(row: u32, field: u32, number: u32, column: u32) -> f32 {
    let other = column / args.dim;
    return pool(members(row, other), field * args.dim + column % args.dim, select(NONE, number, other == field));
}

// One thread for each row and field.
fn kernel_terms() {
    let row = item / args.field_count;
    let field = item % args.field_count;
    if row >= rows {
        return;
    }
    let own = members(row, field);
    var pairs = 0.0;
    for (var other = 0u; other < field && own.range.x < own.range.y; other++) {
        let theirs = members(row, other);
        for (var part = 0u; part < args.dim; part++) {
            pairs += pool(own, other * args.dim + part, NONE) * pool(theirs, field * args.dim + part, NONE);
        }
    }
    for (var part = 0u; part < args.dim; part++) {
        var sum = 0.0;
        for (var number = own.range.x; number < own.range.y; number++) {
            let x = member(own, number, field * args.dim + part);
            pairs += x * sum;
            sum += x;
        }
    }
    store(args.terms, row, field, pairs);
}

// One thread for each row.
fn kernel_total() {
    if item < rows {
        var sum = 0.0;
        for (var field = 0u; field < args.field_count; field++) {
            sum += load(args.terms, item, field);
        }
        store(args.to.view, item, 0u, sum);
    }
}

fn kernel_input_gradient() {
    let row = item / input_width(args.field);
    let column = item % input_width(args.field);
    if row < rows {
        let slope = partners(row, args.field, column / vector_width(), column % vector_width());
        put(args.to, row, column, load(args.dy, row, 0u) * slope);
    }
}

fn kernel_table_gradient() {
    let table_row = item / vector_width();
    let column = item % vector_width();
    let uses = uses_of(table_row);
    var sum = 0.0;
    for (var place = uses.x; place < uses.y; place++) {
        let number = integer(call.slab.uses + place);
        let key = key(number);
        let field = constants[args.fields + key.slot];
        if field != NONE {
            sum += key.value * load(args.dy, key.row, 0u) * partners(key.row, field, number, column);
        }
    }
    if table_row < integer(TABLE_ROWS) {
        put(args.to, table_row, column, sum);
    }
}
