fn main() -> std::process::ExitCode {
    leasehold::cli::main()
}
