//! Written by bpfdiff for rbpf-interp 0.4.3. It needs only `rbpf`.

fn program() -> Vec<u8> {
    let mut code: Vec<u8> = Vec::new();
    code.extend([0xb7, 0x06, 0x00, 0x00, 0xfb, 0xff, 0xff, 0xff]); // mov %r6, -5
    code.extend([0x35, 0x06, 0x01, 0x00, 0xfd, 0xff, 0xff, 0xff]); // jge %r6, -3, +1
    code.extend([0xb7, 0x00, 0x00, 0x00, 0x01, 0x00, 0x00, 0x00]); // mov %r0, 1
    code.extend([0x95, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00]); // exit
    code
}

#[test]
fn program_does_what_the_specification_says() {
    let code = program();
    let mut memory: Vec<u8> = vec![];
    let mut vm = rbpf::EbpfVmRaw::new(Some(&code)).unwrap();
    let result = vm.execute_program(&mut memory);
    assert_eq!(result.unwrap(), 0x1);
}
