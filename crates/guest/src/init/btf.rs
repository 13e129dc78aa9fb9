//! Describes a program's functions in BTF, and finds kfuncs in the kernel's.

use crate::syscall;
use anyhow::Context;
use aya_obj::{
    btf::{
        Btf, BtfKind, BtfParam, BtfType, DeclTag, Func, FuncLinkage, FuncProto, Int, IntEncoding,
        Ptr,
    },
    generated::bpf_func_info,
};
use bpfdiff_guest::Signature;
use std::{collections::HashMap, os::fd::OwnedFd};

/// Loads BTF for `functions`, and returns it with the record of each function.
pub fn load_function_types(
    functions: &[(u32, Signature)],
) -> anyhow::Result<(OwnedFd, Vec<bpf_func_info>)> {
    let mut btf = Btf::new();
    let [int_name, long_name, function_name, parameter_name, context_tag] =
        ["int", "long", "function", "parameter", "arg:ctx"].map(|name| btf.add_string(name));
    let int = btf.add_type(BtfType::Int(Int::new(int_name, 4, IntEncoding::Signed, 0)));
    let long = btf.add_type(BtfType::Int(Int::new(long_name, 8, IntEncoding::Signed, 0)));
    let void_pointer = btf.add_type(BtfType::Ptr(Ptr::new(0, 0)));
    let mut records = Vec::new();
    for &(insn_off, signature) in functions {
        let (linkage, argument_count, context_index) = match signature {
            Signature::Static => (FuncLinkage::Static, 0, None),
            Signature::Global { argument_count, context_index } => {
                (FuncLinkage::Global, argument_count, context_index)
            }
        };
        let parameters = (0..argument_count).map(|index| BtfParam {
            name_offset: parameter_name,
            btf_type: if Some(index) == context_index { void_pointer } else { long },
        });
        let prototype = btf.add_type(BtfType::FuncProto(FuncProto::new(parameters.collect(), int)));
        let type_id = btf.add_type(BtfType::Func(Func::new(function_name, prototype, linkage)));
        if let Some(index) = context_index {
            btf.add_type(BtfType::DeclTag(DeclTag::new(context_tag, type_id, index.into())));
        }
        records.push(bpf_func_info { insn_off, type_id });
    }
    let descriptor = syscall::load_btf(&btf.to_bytes()).context("cannot load the program's BTF")?;
    Ok((descriptor, records))
}

/// The BTF ids of the kernel's functions. Its BTF is parsed at the first lookup.
#[derive(Default)]
pub struct KernelFunctions {
    btf: Option<Btf>,
    ids: HashMap<String, u32>,
}

impl KernelFunctions {
    pub fn find_id(&mut self, name: &str) -> anyhow::Result<u32> {
        if let Some(&id) = self.ids.get(name) {
            return Ok(id);
        }
        let btf = match &mut self.btf {
            Some(btf) => btf,
            unparsed => {
                unparsed.insert(Btf::from_sys_fs().context("kfuncs need CONFIG_DEBUG_INFO_BTF=y")?)
            }
        };
        let id = btf
            .id_by_type_name_kind(name, BtfKind::Func)
            .with_context(|| format!("the kernel has no kfunc {name}"))?;
        self.ids.insert(name.into(), id);
        Ok(id)
    }
}
