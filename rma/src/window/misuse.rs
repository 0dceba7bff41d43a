//! Programs that must not compile. Each has a twin that does, and that differs only in the mistake.

macro_rules! cases {
    ($($name:ident: $error:literal { $($wrong:tt)* } but { $($right:tt)* })*) => {$(
        #[doc = cases!(@test concat!("compile_fail,", $error), $($wrong)*)]
        #[doc = cases!(@test "no_run", $($right)*)]
        mod $name {}
    )*};
    (@test $kind:expr, $($body:tt)*) => {
        concat!(
            "```", $kind, "\n",
            "use sharedfp_rma::{LockKind::*, *};\n",
            "fn case(\n",
            "    world: &sharedfp_rma::mpi::topology::SimpleCommunicator,\n",
            "    mut fenced: FenceWindow<u32>,\n",
            "    mut locked: LockWindow<u32>,\n",
            "    mut reals: LockAllWindow<f64>,\n",
            "    mut buffer: [u32; 2],\n",
            ") {\n", stringify!($($body)*), "\n}\n```",
        )
    };
}

cases! {
    a_transfer_after_its_epoch: "E0521" {
        let mut kept = None;
        fenced.fence(|epoch| Ok(kept = Some(epoch)));
    } but {
        let mut kept = None;
        fenced.fence(|epoch| Ok(kept = Some(())));
    }

    reading_a_result_in_flight: "E0503" {
        fenced.fence(|epoch| { epoch.get(0, 0, &mut buffer)?; Ok(buffer[0]) });
    } but {
        fenced.fence(|epoch| epoch.get(0, 0, &mut buffer)).map(|()| buffer[0]);
    }

    changing_data_in_flight: "E0506" {
        fenced.fence(|epoch| { epoch.put(0, 0, &buffer)?; Ok(buffer[0] = 1) });
    } but {
        fenced.fence(|epoch| epoch.put(0, 0, &buffer)).map(|()| buffer[0] = 1);
    }

    a_buffer_that_ends_before_its_epoch: "E0597" {
        fenced.fence(|epoch| { let data = vec![1]; epoch.put(0, 0, &data) });
    } but {
        let data = vec![1];
        fenced.fence(|epoch| epoch.put(0, 0, &data));
    }

    reading_a_result_before_its_flush: "E0503" {
        locked.lock(0, Shared, |epoch| {
            epoch.flush_local(0, |batch| { batch.get(0, 0, &mut buffer)?; Ok(buffer[0]) })
        });
    } but {
        locked.lock(0, Shared, |epoch| {
            epoch.flush_local(0, |batch| batch.get(0, 0, &mut buffer)).map(|()| buffer[0])
        });
    }

    reading_after_forgetting_a_request: "E0503" {
        locked.lock(0, Shared, |epoch| {
            std::mem::forget(epoch.request_get(0, 0, &mut buffer)?);
            Ok(buffer[0])
        });
    } but {
        locked.lock(0, Shared, |epoch| Ok(epoch.request_get(0, 0, &mut buffer)?.wait()?[0]));
    }

    a_request_after_its_epoch: "E0521" {
        let (mut kept, buffer) = (None, &mut buffer);
        locked.lock(0, Shared, |epoch| Ok(kept = Some(epoch.request_get(0, 0, buffer)?)));
    } but {
        let (mut kept, buffer) = (None, &mut buffer);
        locked.lock(0, Shared, |epoch| Ok(kept = Some(epoch.request_get(0, 0, buffer)?.wait()?)));
    }

    a_slice_after_its_closure: "E0521" {
        let mut kept = None;
        fenced.local(|own| kept = Some(own));
    } but {
        let mut kept = None;
        fenced.local(|own| kept = Some(own.to_vec()));
    }

    a_slice_during_a_fence: "E0499" {
        fenced.fence(|_| fenced.local(|own| own[0]));
    } but {
        fenced.fence(|_| locked.local(|own| own[0]));
    }

    a_transfer_during_a_slice: "E0502" {
        locked.lock(0, Exclusive, |epoch| epoch.local(|_| epoch.write(0, 0, &[1])));
    } but {
        locked.lock(0, Exclusive, |epoch| epoch.local(|_| ()).map(|()| epoch.write(0, 0, &[1])));
    }

    freeing_a_window_under_its_slice: "E0505" {
        fenced.local(|_| fenced.free());
    } but {
        fenced.local(|_| locked.free());
    }

    swapping_the_epochs_of_two_windows: "E0521" {
        let mut other = LockWindow::<u32>::allocate(world, 1).unwrap();
        locked.lock(0, Shared, |one| other.lock(0, Shared, |two| Ok(std::mem::swap(one, two))));
    } but {
        let mut other = LockWindow::<u32>::allocate(world, 1).unwrap();
        locked.lock(0, Shared, |one| other.lock(0, Shared, |two| one.flush(0).and(two.flush(0))));
    }

    a_lock_on_a_fence_window: "E0599" {
        fenced.lock(0, Shared, |_| Ok(()));
    } but {
        locked.lock(0, Shared, |_| Ok(()));
    }

    a_flush_between_fences: "E0599" {
        fenced.fence(|epoch| epoch.flush(0));
    } but {
        reals.lock_all(|epoch| epoch.flush(0));
    }

    an_epoch_on_another_thread: "E0277" {
        fenced.fence(|epoch| std::thread::scope(|it| Ok(drop(it.spawn(|| epoch.put(0, 0, &[]))))));
    } but {
        std::thread::scope(|it| drop(it.spawn(|| fenced.fence(|epoch| epoch.put(0, 0, &[])))));
    }

    bits_of_a_float: "E0277" {
        reals.lock_all(|epoch| epoch.fetch_and_op(0, 0, Op::BIT_OR, 1.0));
    } but {
        reals.lock_all(|epoch| epoch.fetch_and_op(0, 0, Op::SUM, 1.0));
    }

    swapping_a_float: "E0599" {
        reals.lock_all(|epoch| epoch.compare_and_swap(0, 0, 0.0, 1.0));
    } but {
        locked.lock(0, Shared, |epoch| epoch.compare_and_swap(0, 0, 0, 1));
    }

    elements_with_invalid_values: "E0599" {
        FenceWindow::<bool>::allocate(world, 1);
    } but {
        FenceWindow::<u8>::allocate(world, 1);
    }
}
