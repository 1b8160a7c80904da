fn main() -> std::process::ExitCode {
    hakase::main()
}
