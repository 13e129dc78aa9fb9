//! The server for a shared library of another architecture than bpfdiff's.

fn main() {
    bpfdiff_host::library::run_server()
}
