//! The guide's pipeline.

use std::io::Write;

use sharedfp::File;

fn main() -> std::process::ExitCode {
    sharedfp::run(|world| -> Result<(), Box<dyn std::error::Error>> {
        let input = File::open(world, "numbers.txt")?;
        let mut chunks = input.line_chunks(64 << 10);
        let output = File::options().resume(world, "squares.txt", &mut chunks)?;
        for chunk in chunks {
            let (chunk, mut result) = (chunk?, Vec::new());
            for (at, line) in chunk.lines().filter(|(_, line)| !line.trim_ascii().is_empty()) {
                let number = String::from_utf8_lossy(line).trim().parse::<u32>();
                let number = number.map_err(|error| format!("numbers.txt, byte {at}: {error}"))?;
                writeln!(result, "{}", u64::from(number).pow(2))?;
            }
            output.write_in_sequence(chunk.index, &result)?;
        }
        Ok(output.close()?)
    })
}
