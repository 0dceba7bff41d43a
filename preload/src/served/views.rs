//! Setting a view, which is also where a file passes between the library and us.

use std::ffi::{c_char, c_int};
use std::{mem, ptr};

use sharedfp::View;
use sharedfp::drop_in::Collective;

use super::{Call, Engine, Scope, Served};
use crate::datatype::Held;
use crate::failure::{Outcome, ensure};
use crate::library::{
    DISPLACEMENT_CURRENT, Datatype, ERR_ARG, Info, MODE_RDONLY, MODE_SEQUENTIAL, Offset,
};
use crate::settings::Hints;
use crate::view::{Arguments, FileView, Kind, Unserved};

/// What all ranks have made of their arguments.
struct Agreed {
    kind: Kind,
    /// This rank's, unless it is foreign.
    view: Option<(FileView, View)>,
    /// This rank's, if any rank has new ones.
    hints: Option<Hints>,
}

impl Served {
    /// Collective.
    pub unsafe fn set_view(&self, mut arguments: Arguments, info: Info) -> Outcome {
        if self.mode & MODE_SEQUENTIAL != 0 {
            arguments.displacement = self.current_displacement(arguments.displacement)?;
        }
        // SAFETY: the caller's contract.
        let set_in_library = || unsafe { self.set_view_in_library(arguments, info) };
        if !self.serves(Scope::Pointer) {
            return set_in_library();
        }
        let (is_read_only, quiet) = (self.mode & MODE_RDONLY != 0, self.ranks.quiet_comm());
        // SAFETY: the caller's contract.
        let (hints, view) =
            unsafe { (Hints::of(info), FileView::new(arguments, is_read_only, quiet)) };
        let mut view = hints.as_ref().map_err(|&failure| failure.into()).and(view);
        let hints = hints.unwrap_or_default();
        let has_news = !hints.is_empty() && hints != self.state().hints;
        let (is_atomic, old) = self.engine().map(|it| (it.file.is_atomic(), it.view.kind))?;

        // As a rule one plain view follows another, of which the library need not hear.
        if old == Kind::Plain && self.scope_for(old, false) == Scope::All {
            let plain = view.as_mut().ok().filter(|it| it.0.kind == Kind::Plain && !has_news);
            let show = |engine: &mut Engine, (view, shown): &mut (FileView, View)| {
                engine.show(view, shown.clone())
            };
            if self.in_one_go(Collective::SetView, Ok(plain), show)?.is_some() {
                return Ok(());
            }
        }
        let Agreed { kind, view, hints } = self.agree_on_view(view, has_news, hints)?;

        // The library's call takes longer than all the rest, so it is spared a view that it will not use.
        let is_unused = self.scope_for(kind, false) == Scope::All;
        if kind >= Kind::Doubtful || !is_unused || kind == Kind::Plain && old >= Kind::Doubtful {
            if !self.is_open_in_library() {
                // The placeholder tells whether the library takes the view.
                self.agree(Call::SetView, 0, set_in_library().map(|()| 0))?;
                (kind == Kind::Foreign).then(|| self.open_in_library()).transpose()?;
            }
            if self.is_open_in_library() {
                set_in_library()?;
            }
        } else if hints.is_some() {
            // SAFETY: the caller's contract.
            unsafe { self.set_info_in_library(info) }?;
        }
        if let Some(hints) = hints {
            self.state().hints = hints.clone();
            self.retune(hints)?;
        }
        let (mut view, shown) = match view {
            Some(ours) => ours,
            // SAFETY: the caller's contract.
            None => (
                unsafe { FileView::foreign(arguments.etype, self.ranks.quiet_comm()) }?,
                View::default(),
            ),
        };
        view.kind = kind;
        self.state().has_had_foreign_view |= view.is_foreign();
        let scope = self.scope_for(kind, is_atomic);
        if self.serves(Scope::All) != (scope == Scope::All)
            || view.is_foreign() != (old == Kind::Foreign)
        {
            self.change_over(scope)?;
        }
        self.exclusively(|engine| engine.show(&mut view, shown))
    }

    /// Collective.
    fn agree_on_view(
        &self,
        view: Result<(FileView, View), Unserved>,
        has_news: bool,
        hints: Hints,
    ) -> Outcome<Agreed> {
        let class = if let Err(Unserved::Invalid(class)) = view { class.unsigned_abs() } else { 0 };
        let kind = view.as_ref().map_or(Kind::Foreign, |(view, _)| view.kind);
        // A sum is a shorter round than these maxima.
        if self.agree(Call::SetView, 0, Ok((kind != Kind::Plain || has_news).into()))? == 0 {
            return Ok(Agreed { kind, view: view.ok(), hints: None });
        }
        let own = [class.into(), (class == 0).into(), kind as u64, has_news.into()];
        let [class, is_any_valid, kind, has_news] = self.ranks.max(own)?;
        // If all are invalid, the library's own error says more than a class.
        ensure(class == 0 || is_any_valid == 0, class as c_int)?;
        let kind = Kind::ALL[kind as usize];
        Ok(Agreed {
            kind,
            view: view.ok().filter(|_| kind != Kind::Foreign),
            hints: (has_news != 0).then_some(hints),
        })
    }

    /// Where the shared pointer is in the file, which in sequential mode is the only place for a view.
    /// Collective.
    fn current_displacement(&self, displacement: Offset) -> Outcome<Offset> {
        let allowed = ensure(displacement == DISPLACEMENT_CURRENT, ERR_ARG);
        if !self.serves(Scope::Pointer) {
            return self
                .offset_in_library(allowed.and_then(|()| self.shared_position_in_library())?);
        }
        self.agree(Call::SetView, 0, allowed.map(|()| 0))?;
        let offset = self.engine().and_then(|engine| {
            let (view, position) = (&engine.view, engine.file.position_shared()?);
            if !view.is_foreign() {
                return view.offset_of(position);
            }
            let etypes = view.etypes(position);
            drop(engine);
            self.offset_in_library(etypes)
        });
        self.agree(Call::SetView, 0, offset.map(|_| 0)).and(offset)
    }

    pub unsafe fn get_view(
        &self,
        displacement: *mut Offset,
        types: [*mut Datatype; 2],
        form: *mut c_char,
    ) -> Outcome {
        ensure(
            !(displacement.is_null() || form.is_null() || types.iter().any(|it| it.is_null())),
            ERR_ARG,
        )?;
        let view = &self.engine()?.view;
        // SAFETY: the caller's contract, by which `form` has room for any representation's name.
        unsafe {
            let [etype, filetype] = view.types.each_ref().map(|it| Held::copy_of(it.handle()));
            let (etype, filetype) = (etype?, filetype?);
            (*displacement, *types[0], *types[1]) =
                (view.displacement, etype.give_away(), filetype.give_away());
            ptr::copy_nonoverlapping(view.form.as_ptr(), form, view.form.count_bytes() + 1);
        }
        Ok(())
    }
}

impl Engine {
    /// Sets a `view`, and leaves the old one in its place. That is to be dropped with no lock held, since
    /// freeing its types runs the program's callbacks. Collective.
    fn show(&mut self, view: &mut FileView, shown: View) -> Outcome {
        self.file.set_view(shown)?;
        self.is_common =
            !self.file.allow_different_views() && view.is_regular() && !view.is_foreign();
        *self.own.get_mut() = 0;
        mem::swap(&mut self.view, view);
        Ok(())
    }
}
