//! One document, checked by a new verifier and by one that knows its chain.

use std::time::SystemTime;

use criterion::{BatchSize, Criterion};
use vestibule_attest::nsm::{Measured, Nsm, Request};
use vestibule_attest::{Nonce, Verifier, danger};

pub(crate) fn verify(criterion: &mut Criterion) {
    let dir = tempfile::tempdir().unwrap();
    let mut nsm = Nsm::simulate(dir.path(), &Measured::current_exe(b"").unwrap()).unwrap();
    let policy = danger::policy_from_file(dir.path().join("policy.yaml")).unwrap();
    let nonce = Nonce::random();
    let request = Request { nonce: Some(nonce.as_bytes().to_vec()), ..Request::default() };
    let document = nsm.attest(request.clone()).unwrap();
    let now = SystemTime::now();
    let check = |verifier: &mut Verifier| verifier.verify(&document, &nonce, now).unwrap();

    let mut group = criterion.benchmark_group("verify");
    group.bench_function("first check", |bencher| {
        bencher.iter_batched_ref(|| Verifier::new(policy.clone()), check, BatchSize::SmallInput);
    });
    // Each check needs a document that is new to the verifier, or it would remember that too.
    let earlier = nsm.attest(request.clone()).unwrap();
    let warm = || {
        let verifier = Verifier::new(policy.clone());
        verifier.verify(&earlier, &nonce, now).unwrap();
        verifier
    };
    group.bench_function("known chain", |bencher| {
        bencher.iter_batched_ref(warm, check, BatchSize::SmallInput)
    });
}
