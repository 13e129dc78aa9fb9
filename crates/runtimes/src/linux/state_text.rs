//! Parses the scalars in a state that Linux's verifier prints, such as `R1=scalar(umax=7) fp-8=5`.

use bpfdiff_executor::{Bounds, Claim, Location};
use bpfdiff_isa::Reg;
use std::mem;

/// Returns the claims about scalars in `state`. Whatever it does not recognize is no claim.
pub(super) fn parse_state(state: &str) -> impl Iterator<Item = Claim> {
    // The only space within an entry follows the semicolon of its known bits.
    let mut previous = ' ';
    let is_separator =
        move |character| mem::replace(&mut previous, character) != ';' && character == ' ';
    state.split(is_separator).filter_map(parse_entry)
}

fn parse_entry(entry: &str) -> Option<Claim> {
    let (name, value) = entry.split_once('=')?;
    // Up to Linux 6.17, a name can have a suffix for its liveness, such as `_w`.
    let name = name.split('_').next()?;
    // Linux 5.10 calls a scalar `inv`. `P` marks a precise one.
    let value =
        value.trim_prefix("inv").trim_prefix("scalar").trim_prefix('P').trim_prefix("scalar");
    let attributes = value.strip_circumfix('(', ')');
    if let Some(offset) = name.strip_prefix("fp") {
        // A constant cannot be told from the types of a slot's bytes. Those types precede a narrow
        // spill, whose bounds are those of the whole register.
        return Some(Claim {
            location: Location::Stack(offset.parse().ok()?),
            bounds: parse_bounds(attributes?)?,
        });
    }
    let location = Location::Register(Reg::new(name.strip_prefix('R')?.parse().ok()?)?);
    let bounds = match attributes {
        Some(attributes) => parse_bounds(attributes)?,
        None => Bounds::from_constant(parse_integer(value)?),
    };
    Some(Claim { location, bounds })
}

/// Parses attributes such as `id=1,smin=smin32=0,var_off=(0x0; 0xff)`.
fn parse_bounds(attributes: &str) -> Option<Bounds> {
    let mut bounds = Bounds::ANY;
    for (names, text) in attributes.split(',').filter_map(|attribute| attribute.rsplit_once('=')) {
        if names == "var_off" {
            let (value, mask) = text.strip_circumfix('(', ')')?.split_once("; ")?;
            (bounds.known_value, bounds.unknown_bits) =
                (parse_integer(value)?, parse_integer(mask)?);
        }
        let Some(value) = parse_integer(text) else { continue };
        for name in names.split('=') {
            match name.trim_suffix("_value") {
                "smin" => bounds.signed.0 = value as i64,
                "smax" => bounds.signed.1 = value as i64,
                "umin" => bounds.unsigned.0 = value,
                "umax" => bounds.unsigned.1 = value,
                "smin32" | "s32_min" => bounds.signed32.0 = value as i32,
                "smax32" | "s32_max" => bounds.signed32.1 = value as i32,
                "umin32" | "u32_min" => bounds.unsigned32.0 = value as u32,
                "umax32" | "u32_max" => bounds.unsigned32.1 = value as u32,
                _ => {}
            }
        }
    }
    Some(bounds)
}

fn parse_integer(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse::<i128>().ok().map(|value| value as u64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_all(state: &str) -> Vec<Bounds> {
        parse_state(state).map(|claim| claim.bounds).collect()
    }

    #[test]
    fn each_version_gives_the_same_bounds() {
        let expected =
            Bounds { unsigned: (0, 7), signed32: (-2, i32::MAX), unknown_bits: 7, ..Bounds::ANY };
        for state in [
            " R1_w=invP(id=0,umax_value=7,var_off=(0x0; 0x7),s32_min_value=-2) R10=fp0",
            " R1_w=scalar(umax=7,var_off=(0x0; 0x7),s32_min=-2) R2=ctx(off=0,imm=0)",
            " frame1: R1=Pscalar(id=3+4,umax=7,smin32=0xfffffffe,var_off=(0x0; 0x7))",
            " fp-8=scalar(umax=7,smin32=-2,var_off=(0x0; 0x7))",
        ] {
            assert_eq!(parse_all(state), [expected], "{state}");
        }
    }

    #[test]
    fn a_chain_sets_each_of_its_names() {
        let expected = Bounds { signed: (1, i64::MAX), unsigned32: (1, u32::MAX), ..Bounds::ANY };
        assert_eq!(parse_all("R3=scalar(smin=umin32=1)"), [expected]);
    }

    #[test]
    fn constants_are_claims_but_pointers_and_narrow_spills_are_not() {
        let state = "R0=P-1 R1=0x10 R2=fp-8 R3=map_value(ks=4,vs=8,smax=7) fp-8=00000000 fp-16=mmmmscalar(umax=1)";
        assert_eq!(parse_all(state), [u64::MAX, 16].map(Bounds::from_constant));
    }
}
