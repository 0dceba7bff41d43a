//! The chunks of several files as one sequence. A rank has one of them open at a time.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::Chunk;
use super::cutting::{Cutting, Part};
use crate::context::transport::Connector;
use crate::context::{Call, Environment, Home, Routing, Team};
use crate::hash::checksum_of;
use crate::protocol::chunks::Passes;
use crate::protocol::fabric::Layout;
use crate::store::{Access, Creation, PlainFile};
use crate::{Error, Result, subfiling};

pub struct Files<F> {
    pub cutting: Cutting<F>,
    paths: Vec<PathBuf>,
    /// As rank 0 found them.
    lens: Vec<u64>,
    /// The index that follows each file's last.
    ends: Vec<u64>,
    pub passes: Passes,
    fabric: Home,
    open: Option<(usize, PlainFile)>,
}

impl<F: FnMut(&[u8]) -> Option<usize>> Files<F> {
    /// Collective.
    pub fn new(
        team: &mut Team,
        call: Call,
        paths: Vec<PathBuf>,
        cutting: Cutting<F>,
    ) -> Result<Self> {
        let environment = Environment::survey(team, call)?;
        let passes = Passes::after(Layout { words: 0, bytes: 0 });
        let mut connector = Connector::new(call, Routing::default(), &environment);
        let (fabric, _) = connector.connect(team, passes.layout())?;
        let lens: Vec<u64> = team.announce(call, Ok(()), || {
            passes.join(&fabric, 0, (cutting.size, cutting.has_turns))?;
            paths.iter().map(|path| measure(path).map_err(|it| it.about(path))).collect()
        })?;
        let ends = lens.iter().scan(0, |end, len| {
            *end += len.div_ceil(cutting.size);
            Some(*end)
        });
        Ok(Self { ends: ends.collect(), cutting, paths, lens, passes, fabric, open: None })
    }

    pub fn take(&mut self) -> Result<Option<Chunk>> {
        let Self { cutting, paths, lens, ends, passes, fabric, open } = self;
        let (size, mut input) = (cutting.size, paths.len());
        let taken = cutting.take((passes, fabric), |index, cutter| {
            input = ends.partition_point(|&end| end <= index);
            let Some(&len) = lens.get(input) else { return Ok(None) };
            let (_, file) = match open.take().filter(|it| it.0 == input) {
                Some(same) => open.insert(same),
                None => {
                    cutter.forget();
                    open.insert((
                        input,
                        PlainFile::open(&paths[input], Access::READ, Creation::Never)?,
                    ))
                }
            };
            let read = move |offset: u64, buffer: &mut [u8]| {
                let expected = len.saturating_sub(offset).min(buffer.len() as u64) as usize;
                let read = file.read_at(offset, buffer)?;
                let cause = || format!("it no longer has the {len} bytes that rank 0 found");
                if read == expected { Ok(read) } else { Err(Error::new(ErrorKind::Other, cause())) }
            };
            let start = (index + len.div_ceil(size) - ends[input]) * size;
            Ok(Some(Part { origin: 0, range: start..start + size, read }))
        });
        let (index, records) = match paths.get(input) {
            Some(path) => taken.map_err(|error| error.about(path))?,
            None => taken?,
        };
        Ok(records.map(|(offset, bytes)| Chunk { index, input, offset, bytes }))
    }

    /// A number that tells these files, and this way to cut them, from others.
    pub fn digest(&self) -> Result<u64> {
        let digest = |path: &Path| PlainFile::open(path, Access::READ, Creation::Never)?.digest();
        let each = self.paths.iter().map(|path| digest(path).map_err(|it| it.about(path)));
        each.chain([Ok(self.cutting.size)]).collect::<Result<Vec<_>>>().map(checksum_of)
    }

    /// Takes `count` indices at once, and gives the first.
    pub fn jump(&self, count: u64) -> Result<u64> {
        self.passes.take_indices(&self.fabric, count)
    }
}

fn measure(path: &Path) -> Result<u64> {
    let file = PlainFile::open(path, Access::READ, Creation::Never)?;
    let len = file.len()?;
    // Such as those in `/proc`.
    if !file.is_regular() || len == 0 && file.read_at(0, &mut [0])? > 0 {
        return Err(Error::invalid("it has no known length").hint("read it by `Input::streams`"));
    }
    subfiling::refuse_stub(path, &file).map(|()| len)
}
