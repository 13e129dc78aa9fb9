//! Written by bpfdiff for rbpf-interp 0.4.3. It needs only `rbpf`.

fn program() -> Vec<u8> {
    let mut code: Vec<u8> = Vec::new();
    code.extend([0x18, 0x04, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00]); // lddw %r4, 0x8000000000000000
    code.extend([0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x80]);
    code.extend([0x87, 0x04, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00]); // neg %r4
    code.extend([0x95, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00]); // exit
    code
}

#[test]
fn program_does_what_the_specification_says() {
    let code = program();
    let mut memory: Vec<u8> = vec![];
    let mut vm = rbpf::EbpfVmRaw::new(Some(&code)).unwrap();
    let result = vm.execute_program(&mut memory);
    assert_eq!(result.unwrap(), 0x0);
}
