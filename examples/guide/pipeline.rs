//! The guide's pipeline.

use std::io::{BufRead, Write};

use sharedfp::File;

fn main() -> std::process::ExitCode {
    sharedfp::run(|world| -> Result<(), Box<dyn std::error::Error>> {
        let input = File::open(world, "numbers.txt")?;
        let output = File::create(world, "squares.txt")?;
        for chunk in input.line_chunks(64 << 10) {
            let (chunk, mut result) = (chunk?, Vec::new());
            for line in chunk.bytes.lines() {
                let number: u32 = line?.parse()?;
                writeln!(result, "{}", u64::from(number).pow(2))?;
            }
            output.write_in_sequence(chunk.index, &result)?;
        }
        Ok(output.close()?)
    })
}
