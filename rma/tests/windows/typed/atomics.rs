//! Atomic updates: every operation on every type, and under contention.

use std::any::type_name;
use std::env;
use std::fmt::Debug;

use sharedfp_rma::Comm;
use sharedfp_rma::{Epoch, FenceWindow, Integer, LockAllWindow, Number, Op, PscwWindow};
use sharedfp_testkit::{Rank, is_open_mpi};

use super::{assert_refused, is_open_mpi_4, job, with_component};

type Case<T> = (Op<T>, fn(T, T) -> T);

fn compares_as_signed<T: Number + PartialEq>(op: Op<T>) -> bool {
    !is_open_mpi() && type_name::<T>().starts_with('u') && [Op::MIN, Op::MAX].contains(&op)
}

/// Applies each operation to every pair of `values`, all at once and one by one.
fn check_ops<T: Number + PartialEq + Debug>(job: &Rank, values: &[T], cases: &[Case<T>]) {
    let pairs = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b)));
    let (start, operands): (Vec<T>, Vec<T>) = pairs.unzip();
    let (len, other) = (start.len(), 1 - job.rank);
    let mut window = FenceWindow::allocate(&job.world, 3 * len).unwrap();
    for &(op, oracle) in cases {
        let (mut old, mut now) = (vec![T::zeroed(); 2 * len], vec![T::zeroed(); 3 * len]);
        window.local(|own| own.copy_from_slice(&start.repeat(3))).unwrap();
        let updated = window.fence(|epoch| {
            let (at_once, one_by_one) = old.split_at_mut(len);
            epoch.accumulate(other, 0, op, &operands)?;
            epoch.get_accumulate(other, len, op, &operands, at_once)?;
            for (at, old) in one_by_one.iter_mut().enumerate() {
                epoch.fetch_and_op_into(other, 2 * len + at, op, &operands[at], old)?;
            }
            Ok(())
        });
        if updated.is_err() && compares_as_signed(op) {
            assert_refused(updated, "use signed elements");
            continue;
        }
        updated.and(window.fence(|epoch| epoch.get_atomic(other, 0, &mut now))).unwrap();
        let expected = Vec::from_iter(start.iter().zip(&operands).map(|(&a, &b)| oracle(a, b)));
        assert_eq!(old, start.repeat(2), "{op:?}");
        assert_eq!(now, expected.repeat(3), "{op:?}");
    }
}

fn check_swaps<T: Integer + PartialEq + Debug>(job: &Rank, a: T, b: T) {
    let mut window = FenceWindow::allocate(&job.world, 2 * job.size).unwrap();
    window.local(|own| own.fill(a)).unwrap();
    let (at, zero, mut old) = (2 * job.rank, T::zeroed(), [[b; 2]; 2]);
    let swapped = window.fence(|epoch| {
        for (target, [hit, miss]) in old.iter_mut().enumerate() {
            epoch.compare_and_swap_into(target, at, &a, &b, hit)?;
            epoch.compare_and_swap_into(target, at + 1, &b, &zero, miss)?;
        }
        Ok(())
    });
    match (env::var("OMPI_MCA_osc").as_deref(), size_of::<T>()) {
        (Ok("rdma"), 8) => return assert_refused(swapped, "would crash"),
        (Ok("ucx"), ..4) => return assert_refused(swapped, "use wider elements"),
        _ => swapped.unwrap(),
    }
    assert_eq!(old, [[a; 2]; 2], "{}", type_name::<T>());
    window.local(|own| assert_eq!(own, [b, a, b, a], "{}", type_name::<T>())).unwrap();
}

fn check_every_type(job: &mut Rank) {
    macro_rules! integers {
            ($($int:ty),*) => {$(
                // The 121 pairs of bytes go through vector instructions of 64, 32 and 16 bytes.
                let (most, least) = (<$int>::MAX, <$int>::MIN);
                let values = [0, 1, 6, 100, most, most - 55, most / 2 + 1, least, least + 9, !2, !0];
                check_ops::<$int>(job, &values, &[
                    (Op::REPLACE, |_, b| b),
                    (Op::SUM, <$int>::wrapping_add),
                    (Op::PRODUCT, <$int>::wrapping_mul),
                    (Op::MIN, Ord::min),
                    (Op::MAX, Ord::max),
                    (Op::BIT_AND, |a, b| a & b),
                    (Op::BIT_OR, |a, b| a | b),
                    (Op::BIT_XOR, |a, b| a ^ b),
                    (Op::LOGICAL_AND, |a, b| (a != 0 && b != 0).into()),
                    (Op::LOGICAL_OR, |a, b| (a != 0 || b != 0).into()),
                    (Op::LOGICAL_XOR, |a, b| ((a != 0) != (b != 0)).into()),
                ]);
                check_swaps::<$int>(job, <$int>::MAX, <$int>::MAX / 2);
            )*};
        }
    macro_rules! floats {
            ($($float:ty),*) => {$(
                check_ops::<$float>(job, &[0.0, 1.5, -2.25, 1e10], &[
                    (Op::REPLACE, |_, b| b),
                    (Op::SUM, |a, b| a + b),
                    (Op::PRODUCT, |a, b| a * b),
                    (Op::MIN, <$float>::min),
                    (Op::MAX, <$float>::max),
                ]);
            )*};
        }
    integers!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
    floats!(f32, f64);
}

#[test]
fn every_operation_on_every_type_agrees_with_rust() {
    job(&[2]).run(check_every_type);
}

#[test]
fn open_mpis_rdma_component_agrees_or_is_refused() {
    with_component("rdma", &[2]).run(check_every_type);
}

#[test]
fn open_mpis_ucx_component_agrees_or_is_refused() {
    with_component("ucx", &[2]).variable("UCX_TLS", "tcp,self").run(check_every_type);
}

#[test]
fn contended_sums_and_swaps_hand_out_each_ticket_once() {
    job(&[1, 3]).run(|job| {
        const EACH: usize = 15;
        let comm = Comm::duplicate(&job.world).unwrap();
        let mut window = LockAllWindow::<u64>::allocate(&job.world, 2).unwrap();
        let mut tickets = [[0; 2]; EACH];
        let drawn = window.lock_all(|epoch| {
            for [summed, swapped] in &mut tickets {
                *summed = epoch.fetch_and_op(0, 0, Op::SUM, 1)?;
                let mut guess = 0;
                *swapped = loop {
                    match epoch.compare_and_swap(0, 1, guess, guess + 1)? {
                        found if found == guess => break found,
                        found => guess = found,
                    }
                };
            }
            Ok(())
        });
        drawn.unwrap();
        let total = (EACH * job.size) as u64;
        for own in [0, 1].map(|way| tickets.map(|pair| pair[way])) {
            let mut all = comm.all_gather(own).unwrap().concat();
            all.sort_unstable();
            assert_eq!(all, Vec::from_iter(0..total));
        }
        assert_eq!(window.lock_all(|epoch| epoch.load(0, 0)).unwrap(), total);
    });
}

#[test]
fn requested_sums_of_bytes_wrap_around() {
    job(&[2]).run(|job| {
        let mut window = LockAllWindow::<u8>::allocate(&job.world, 16).unwrap();
        window.local_all(|own| own.fill(200)).unwrap();
        let (other, mut operands, mut old) = (1 - job.rank, [100; 16], [0; 16]);
        let summed = window.lock_all(|epoch| {
            epoch.request_accumulate(other, 0, Op::SUM, &mut operands)?.wait()?;
            let request = epoch.request_get_accumulate(other, 0, Op::SUM, &[250; 16], &mut old)?;
            Ok(request.wait()?.to_vec())
        });
        assert_eq!(summed.unwrap(), [44; 16]);
        assert_eq!(window.local_all(|own| own.to_vec()).unwrap(), [38; 16]);
    });
}

/// MPICH has 262,144 requests, and takes one for each.
#[test]
fn an_epoch_takes_any_number_of_updates() {
    const COUNT: u64 = 300_000;
    fn add<M>(epoch: &Epoch<'_, '_, u64, M>, target: usize) -> sharedfp_rma::Result<()> {
        (0..COUNT).try_for_each(|_| epoch.accumulate(target, 0, Op::SUM, &[1]))
    }
    job(&[2]).on_one_host().run(|job| {
        let (world, other) = (&job.world, 1 - job.rank);
        let mut fenced = FenceWindow::allocate(world, 1).unwrap();
        fenced.fence(|epoch| add(epoch, other)).unwrap();
        assert_eq!(fenced.local(|own| own[0]).unwrap(), COUNT);

        let mut paired = PscwWindow::allocate(world, 1, &[other]).unwrap();
        paired.epoch(|epoch| add(epoch, other)).unwrap();
        assert_eq!(paired.local(|own| own[0]).unwrap(), COUNT);

        let mut open = LockAllWindow::allocate(world, 1).unwrap();
        open.lock_all(|epoch| add(epoch, other)).unwrap();
        assert_eq!(open.local_all(|own| own[0]).unwrap(), COUNT);
    });
}

#[test]
fn a_sum_comes_after_a_swap_or_is_refused() {
    with_component("pt2pt", &[2]).run(|job| {
        const LEN: usize = 300;
        let (other, mut old) = (1 - job.rank, [9; LEN]);
        let mut open = LockAllWindow::<u32>::allocate(&job.world, LEN).unwrap();
        let updated = open.lock_all(|epoch| {
            old.iter_mut().enumerate().try_for_each(|(at, old)| {
                epoch.compare_and_swap_into(other, at, &0, &2, old)?;
                epoch.accumulate(other, at, Op::SUM, &[1])
            })
        });
        updated.unwrap();
        assert_eq!((old, open.local_all(|own| own.to_vec()).unwrap()), ([0; LEN], vec![3; LEN]));

        let mut fenced = FenceWindow::<u32>::allocate(&job.world, 2).unwrap();
        let updated = fenced.fence(|epoch| {
            epoch.compare_and_swap_into(other, 1, &0, &2, &mut old[0])?;
            epoch.accumulate(other, 0, Op::SUM, &[1])?;
            Ok(epoch.accumulate(other, 0, Op::SUM, &[1, 1]))
        });
        let own = fenced.local(|own| own.to_vec()).unwrap();
        if is_open_mpi_4() {
            assert_refused(updated.unwrap(), "the next epoch");
            assert_eq!(own, [1, 2]);
        } else {
            updated.unwrap().unwrap();
            assert_eq!(own, [2, 3]);
        }
    });
}
