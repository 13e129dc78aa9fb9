//! Stable numbers for Linux's kfuncs. A kernel identifies a kfunc by a BTF id that depends on its
//! build, so a case holds one of these numbers in `call runtime` instead.

/// The kfunc with the number 1 comes first. Stored cases depend on the order.
const KFUNC_NAMES: [&str; 8] = [
    "bpf_iter_num_new",
    "bpf_iter_num_next",
    "bpf_iter_num_destroy",
    "bpf_dynptr_from_xdp",
    "bpf_dynptr_from_skb",
    "bpf_dynptr_size",
    "bpf_dynptr_slice",
    "bpf_dynptr_slice_rdwr",
];

/// Returns the name of the kfunc with `number`.
pub fn find_kfunc_name(number: i64) -> Option<&'static str> {
    KFUNC_NAMES.get(usize::try_from(number).ok()?.checked_sub(1)?).copied()
}

/// Returns the number of the kfunc called `name`.
pub fn find_kfunc_number(name: &str) -> Option<u32> {
    KFUNC_NAMES.iter().position(|known| *known == name).map(|index| index as u32 + 1)
}
