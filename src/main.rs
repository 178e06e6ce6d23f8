/// glibc's allocator searches a heap as large as the index, and took a third of the CPU at rest.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    podfit::main()
}
