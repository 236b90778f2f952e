//! Steps that treat every float alike. The compiler vectorises them.

use oarlock_core::program::step::{DropoutMask, Function};

use super::math;

#[inline(always)]
pub(crate) fn map(function: Function, y: &mut [f32], x: &[f32]) {
    let pairs = y.iter_mut().zip(x);
    match function {
        Function::Relu => {
            for (y, &x) in pairs {
                *y = math::relu(x);
            }
        }
        Function::Sigmoid => {
            for (y, &x) in pairs {
                *y = math::sigmoid(x);
            }
        }
        Function::Tanh => {
            for (y, &x) in pairs {
                *y = math::tanh(x);
            }
        }
        Function::SignedLog => {
            for (y, &x) in pairs {
                *y = math::ln_1p(x.abs()).copysign(x);
            }
        }
    }
}

/// Turns `gradient` from that of the value `y` into that of the input `x`.
#[inline(always)]
pub(crate) fn map_backward(function: Function, gradient: &mut [f32], x: &[f32], y: &[f32]) {
    match function {
        Function::Relu => update(gradient, y, |gradient, y| if y > 0.0 { gradient } else { 0.0 }),
        Function::Sigmoid => update(gradient, y, |gradient, y| gradient * y * (1.0 - y)),
        Function::Tanh => update(gradient, y, |gradient, y| gradient * (1.0 - y * y)),
        Function::SignedLog => update(gradient, x, |gradient, x| gradient / (1.0 + x.abs())),
    }
}

/// Both directions of dropout.
#[inline(always)]
pub(crate) fn drop_out(mask: DropoutMask, x: &mut [f32]) {
    for (index, x) in x.iter_mut().enumerate() {
        *x *= mask.factor(index as u32);
    }
}

#[inline(always)]
pub(crate) fn multiply(y: &mut [f32], a: &[f32], b: &[f32]) {
    for ((y, a), b) in y.iter_mut().zip(a).zip(b) {
        *y = a * b;
    }
}

/// `y += a·b`.
#[inline(always)]
pub(crate) fn add_product(y: &mut [f32], a: &[f32], b: &[f32]) {
    for ((y, a), b) in y.iter_mut().zip(a).zip(b) {
        *y += a * b;
    }
}

/// `y = rule(y, x)`.
#[inline(always)]
pub(super) fn update(y: &mut [f32], x: &[f32], rule: impl Fn(f32, f32) -> f32) {
    for (y, &x) in y.iter_mut().zip(x) {
        *y = rule(*y, x);
    }
}
