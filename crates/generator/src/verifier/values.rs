//! Chooses values around the boundaries at which a verifier's ranges wrap.

use crate::rng::Rng;

/// The points at which a signed or an unsigned integer of some width wraps. The likelier ones repeat.
const BOUNDARIES: [i64; 18] = [
    0,
    0,
    0,
    0,
    1 << 7,
    1 << 8,
    -1 << 7,
    1 << 15,
    1 << 16,
    1 << 31,
    1 << 31,
    -1 << 31,
    1 << 32,
    1 << 32,
    -1 << 32,
    3 << 31,
    i64::MIN,
    i64::MIN,
];

pub(super) fn choose_boundary(rng: &mut Rng) -> u64 {
    rng.choose(&BOUNDARIES) as u64
}

/// Returns a nonnegative distance, which is usually small.
pub(super) fn generate_distance(rng: &mut Rng) -> u64 {
    match rng.next_below(12) {
        0 | 1 => 0,
        2 | 3 => 1,
        4..8 => rng.next_below(16).into(),
        8 | 9 => rng.next_below(300).into(),
        10 => 1 << rng.next_below(64),
        _ => rng.next_u64() >> rng.next_below(64),
    }
}

/// Returns a value at a random distance on either side of `center`.
pub(super) fn generate_near(rng: &mut Rng, center: u64) -> u64 {
    let distance = generate_distance(rng);
    if rng.next_bool() { center.wrapping_sub(distance) } else { center.wrapping_add(distance) }
}

pub(crate) fn generate_near_boundary(rng: &mut Rng) -> u64 {
    let boundary = choose_boundary(rng);
    generate_near(rng, boundary)
}

/// Returns 0, `boundary`, or a power of two of either sign, give or take 1.
fn generate_corner(rng: &mut Rng, boundary: u64) -> u64 {
    let max_exponent = rng.choose(&[8, 32, 64]);
    let power = 1u64 << rng.next_below(max_exponent);
    let corner = rng.choose(&[0, 0, boundary, power, power, power.wrapping_neg()]);
    corner.wrapping_add_signed(rng.choose(&[0, 0, -1, 1]))
}

/// Returns the first value and the length minus 1 of a range, which may wrap around. One or both of its ends are
/// at `boundary` or at a power of two, give or take 1, or else it contains `boundary` or is near it.
pub(super) fn generate_range(rng: &mut Rng, boundary: u64) -> (u64, u64) {
    if rng.next_below(4) == 3 {
        let [first, second] = [(); 2].map(|()| generate_corner(rng, boundary) as i64);
        return (first.min(second) as u64, first.abs_diff(second).max(1));
    }
    let span = generate_distance(rng).max(1);
    let end = match rng.next_below(8) {
        0..3 => boundary,
        3 => 1 << rng.next_below(64),
        4 => return (generate_near(rng, boundary), span),
        _ => {
            let below = generate_distance(rng);
            return (boundary.wrapping_sub(below), span.saturating_add(below));
        }
    };
    let end = end.wrapping_add_signed(rng.choose(&[0, -1, 1]));
    match rng.next_below(5) {
        0 if end != 0 => (0, end),
        0..3 => (end.wrapping_sub(span), span),
        _ => (end, span),
    }
}

/// Returns a run of low bits, a shifted run, or a few scattered bits.
pub(super) fn generate_mask(rng: &mut Rng) -> u64 {
    let run = u64::MAX >> (64 - rng.choose(&[1, 1, 2, 2, 3, 3, 4, 7, 8, 9, 16, 31, 32, 33, 63]));
    match rng.next_below(6) {
        0 => run << rng.next_below(64),
        1 => run << rng.next_below(4),
        2 => run & rng.next_u64() | 1 << rng.choose(&[0, 3, 7, 15, 31, 32, 63]),
        _ => run,
    }
}
