//! The nonblocking forms of the calls. [`request`](super::request) has their mechanism.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::{BufferResult, File, Request, Transfer};
use crate::Result;
use crate::context::Call;
use crate::stage::{Downstream, Reservation};

/// Nonblocking calls. Each takes its buffer, such as a `Vec`, a `Box<[T]>` or, to write, an
/// `Arc<[T]>`, and [`Request::wait`] gives it back. See [`Request`] for the rules that they share.
impl File {
    /// Starts a [`write_shared`](Self::write_shared). Not collective.
    ///
    /// The pointer has moved when this returns, so it waits while another rank
    /// [holds](Self::hold_pointer) that. Behind a pending collective request it waits for nobody, and
    /// the pointer moves in its turn.
    pub fn iwrite_shared<T: Pod, B>(&self, data: B) -> Request<BufferResult<B>>
    where
        B: AsRef<[T]> + Send + 'static,
    {
        let len = size_of_val(data.as_ref());
        self.start_shared(("iwrite_shared", true), (data, len), |file, offset, data| {
            let data: &[u8] = cast_slice((*data).as_ref());
            file.engine.write_reserved(Reservation::Contended, offset, data)?;
            Ok(Transfer { offset, bytes: data.len() })
        })
    }

    /// Starts a [`read_shared`](Self::read_shared). Not collective. The pointer moves as for
    /// [`iwrite_shared`](Self::iwrite_shared).
    pub fn iread_shared<T: Pod, B>(&self, mut buffer: B) -> Request<BufferResult<B>>
    where
        B: AsMut<[T]> + Send + 'static,
    {
        let len = size_of_val(buffer.as_mut());
        self.start_shared(("iread_shared", false), (buffer, len), |file, offset, buffer| {
            file.checked_load(offset, cast_slice_mut((*buffer).as_mut()))
        })
    }

    /// Starts a [`write_at`](Self::write_at). Not collective.
    pub fn iwrite_at<T: Pod, B>(&self, offset: u64, data: B) -> Request<BufferResult<B>>
    where
        B: AsRef<[T]> + Send + 'static,
    {
        self.start("iwrite_at", data, move |file, data: &mut B| {
            file.write_at(offset, (*data).as_ref())
        })
    }

    /// Starts a [`read_at`](Self::read_at). Not collective.
    pub fn iread_at<T: Pod, B>(&self, offset: u64, buffer: B) -> Request<BufferResult<B>>
    where
        B: AsMut<[T]> + Send + 'static,
    {
        self.start("iread_at", buffer, move |file, buffer: &mut B| {
            file.read_at(offset, (*buffer).as_mut())
        })
    }

    /// Starts a [`write_ordered`](Self::write_ordered). Collective, but it waits for no rank.
    pub fn iwrite_ordered<T: Pod, B>(&mut self, data: B) -> Request<BufferResult<B>>
    where
        B: AsRef<[T]> + Send + 'static,
    {
        let call = ("iwrite_ordered", Call::WriteOrdered);
        self.start_collective(call, data, |file, data: &mut B| file.write_ordered((*data).as_ref()))
    }

    /// Starts a [`read_ordered`](Self::read_ordered). Collective, but it waits for no rank.
    pub fn iread_ordered<T: Pod, B>(&mut self, buffer: B) -> Request<BufferResult<B>>
    where
        B: AsMut<[T]> + Send + 'static,
    {
        let call = ("iread_ordered", Call::ReadOrdered);
        self.start_collective(call, buffer, |file, buffer: &mut B| {
            file.read_ordered((*buffer).as_mut())
        })
    }

    /// Starts a [`write_at_all`](Self::write_at_all). Collective, but it waits for no rank.
    pub fn iwrite_at_all<T: Pod, B>(&mut self, offset: u64, data: B) -> Request<BufferResult<B>>
    where
        B: AsRef<[T]> + Send + 'static,
    {
        let call = ("iwrite_at_all", Call::WriteAtAll);
        self.start_collective(call, data, move |file, data: &mut B| {
            file.write_at_all(offset, (*data).as_ref())
        })
    }

    /// Starts a [`read_at_all`](Self::read_at_all). Collective, but it waits for no rank.
    pub fn iread_at_all<T: Pod, B>(&mut self, offset: u64, buffer: B) -> Request<BufferResult<B>>
    where
        B: AsMut<[T]> + Send + 'static,
    {
        let call = ("iread_at_all", Call::ReadAtAll);
        self.start_collective(call, buffer, move |file, buffer: &mut B| {
            file.read_at_all(offset, (*buffer).as_mut())
        })
    }

    /// Starts a [`write_indexed_all`](Self::write_indexed_all), and gives back `(ids, items)`.
    /// Collective, but it waits for no rank.
    pub fn iwrite_indexed_all<T: Pod, I, B>(
        &mut self,
        offset: u64,
        ids: I,
        items: B,
    ) -> Request<BufferResult<(I, B), ()>>
    where
        I: AsRef<[u64]> + Send + 'static,
        B: AsRef<[T]> + Send + 'static,
    {
        let call = ("iwrite_indexed_all", Call::WriteIndexedAll);
        self.start_collective(call, (ids, items), move |file, (ids, items): &mut (I, B)| {
            file.write_indexed_all(offset, (*ids).as_ref(), (*items).as_ref())
        })
    }

    /// Starts a [`read_indexed_all`](Self::read_indexed_all), and gives back `(ids, items)`.
    /// Collective, but it waits for no rank.
    pub fn iread_indexed_all<T: Pod, I, B>(
        &mut self,
        offset: u64,
        ids: I,
        items: B,
    ) -> Request<BufferResult<(I, B), ()>>
    where
        I: AsRef<[u64]> + Send + 'static,
        B: AsMut<[T]> + Send + 'static,
    {
        let call = ("iread_indexed_all", Call::ReadIndexedAll);
        self.start_collective(call, (ids, items), move |file, (ids, items): &mut (I, B)| {
            file.read_indexed_all(offset, (*ids).as_ref(), (*items).as_mut())
        })
    }

    /// Starts a [`sync`](Self::sync), which covers the requests before it. Collective, but it waits for
    /// no rank.
    ///
    /// It fails on all ranks if one of those fails that had not been waited for by now.
    pub fn isync(&mut self) -> Request<Result<()>> {
        self.start_collective(("isync", Call::Sync), (), |file, ()| file.sync())
    }
}
