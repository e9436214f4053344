//! Numbers that take as few bytes as they need, for the index. The log has none.
//!
//! Each byte holds seven bits, lowest first, and has its top bit set if another follows. For example,
//! 5 is `05` and 300 is `AC 02`.

/// Appends a number.
pub fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Takes a number from the start of `bytes`, unless they end too soon or it does not fit the type.
pub fn take<T: TryFrom<u64>>(bytes: &mut &[u8]) -> Option<T> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return number.try_into().ok();
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_come_back_and_broken_ones_do_not() {
        for number in (0..64).flat_map(|bits| [(1 << bits) - 1, 1 << bits]).chain([u64::MAX]) {
            let mut bytes = Vec::new();
            put(&mut bytes, number);
            assert_eq!(take(&mut &bytes[..]), Some(number));
            assert_eq!(take(&mut &bytes[..]), u16::try_from(number).ok());
            assert_eq!(take::<u64>(&mut &bytes[..bytes.len() - 1]), None);
        }
        assert_eq!(take::<u64>(&mut &[0x80; 20][..]), None);
    }
}
