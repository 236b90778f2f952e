//! Reverse-mode differentiation, one number at a time, so that the reference needs only forward formulas.

use std::cell::RefCell;

/// Every number computed so far, as its partial derivatives by earlier ones.
#[derive(Default)]
pub(super) struct Tape(RefCell<Vec<Vec<(usize, f64)>>>);

#[derive(Clone, Copy)]
pub(super) struct Number {
    place: usize,
    pub(super) value: f64,
}

impl Tape {
    pub(super) fn leaf(&self, value: f64) -> Number {
        self.push(value, Vec::new())
    }

    /// A function of `x` alone, with its value and slope there.
    pub(super) fn map(&self, x: Number, value: f64, slope: f64) -> Number {
        self.push(value, vec![(x.place, slope)])
    }

    pub(super) fn scale(&self, x: Number, factor: f64) -> Number {
        self.map(x, x.value * factor, factor)
    }

    pub(super) fn sum(&self, terms: impl IntoIterator<Item = Number>) -> Number {
        let terms: Vec<_> = terms.into_iter().collect();
        self.push(terms.iter().map(|x| x.value).sum(), terms.iter().map(|x| (x.place, 1.0)).collect())
    }

    pub(super) fn dot(&self, a: &[Number], b: &[Number]) -> Number {
        assert_eq!(a.len(), b.len());
        let partials = a.iter().zip(b).flat_map(|(a, b)| [(a.place, b.value), (b.place, a.value)]).collect();
        self.push(a.iter().zip(b).map(|(a, b)| a.value * b.value).sum(), partials)
    }

    pub(super) fn multiply(&self, a: Number, b: Number) -> Number {
        self.dot(&[a], &[b])
    }

    /// Gives the derivative of `result` by any number.
    pub(super) fn derivatives(&self, result: Number) -> impl Fn(&Number) -> f64 + use<> {
        let numbers = self.0.borrow();
        let mut derivatives = vec![0.0; numbers.len()];
        derivatives[result.place] = 1.0;
        for (place, partials) in numbers.iter().enumerate().rev() {
            for &(earlier, slope) in partials {
                derivatives[earlier] += derivatives[place] * slope;
            }
        }
        move |number| derivatives[number.place]
    }

    fn push(&self, value: f64, partials: Vec<(usize, f64)>) -> Number {
        let mut numbers = self.0.borrow_mut();
        numbers.push(partials);
        Number { place: numbers.len() - 1, value }
    }
}
