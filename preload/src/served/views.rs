//! Setting a view, which is also where a file passes between the library and us.

use std::ffi::{c_char, c_int};
use std::{mem, ptr};

use sharedfp::View;

use super::{Call, Scope, Served};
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
        // SAFETY: the caller's contract.
        let Agreed { kind, view, hints } = unsafe { self.agree_on_view(arguments, info) }?;
        let (is_atomic, old) = self.engine().map(|it| (it.file.is_atomic(), it.view.kind))?;
        // The library's call takes longer than all the rest, so it is spared a view that it will not use.
        let is_unused = self.scope_for(kind, false) == Scope::All;
        if kind >= Kind::Doubtful || !is_unused || kind == Kind::Plain && old >= Kind::Doubtful {
            set_in_library()?;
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
        // The old types are freed with no lock held, since that runs the program's callbacks.
        let _old = self.exclusively(|engine| {
            engine.file.set_view(shown)?;
            engine.is_common =
                !engine.file.allow_different_views() && view.is_regular() && !view.is_foreign();
            *engine.own.get_mut() = 0;
            Ok(mem::replace(&mut engine.view, view))
        })?;
        Ok(())
    }

    /// Collective.
    unsafe fn agree_on_view(&self, arguments: Arguments, info: Info) -> Outcome<Agreed> {
        let (is_read_only, quiet) = (self.mode & MODE_RDONLY != 0, self.ranks.quiet_comm());
        // SAFETY: the caller's contract.
        let (hints, view) =
            unsafe { (Hints::of(info), FileView::new(arguments, is_read_only, quiet)) };
        let view = hints.as_ref().map_err(|&failure| failure.into()).and(view);
        let hints = hints.unwrap_or_default();
        let class = if let Err(Unserved::Invalid(class)) = view { class.unsigned_abs() } else { 0 };
        let kind = view.as_ref().map_or(Kind::Foreign, |(view, _)| view.kind);
        let has_news = !hints.is_empty() && hints != self.state().hints;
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
