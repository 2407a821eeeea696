//! One link document before many verifiers, as in a gateway.

use std::time::Duration;

use vestibule_attest::{Nonce, Purpose, Refusal, Statement, VerifiedDocument, Verifier, danger};

use crate::support::forge::{Draft, Forge, IMAGE, bytes, made, nonce, pcr_set};

const LATER: Duration = Duration::from_secs(10);

fn stating(forge: &Forge, purpose: Purpose) -> Draft<'_> {
    forge
        .draft()
        .set("user_data", bytes(&Statement { purpose, claim: None, has_settings: false }.encode()))
}

fn with_a_bad_signature(mut document: Vec<u8>) -> Vec<u8> {
    *document.last_mut().unwrap() ^= 1;
    document
}

fn rule(answer: Result<VerifiedDocument, Refusal>) -> &'static str {
    answer.map_or_else(|refusal| refusal.rule(), |_| "accepted")
}

#[test]
fn a_thousand_verifiers_with_one_root_check_the_signatures_once() {
    let forge = Forge::new();
    let other = forge.policy([pcr_set([1, 2, 3])]);
    let good = stating(&forge, Purpose::Link).sign();
    for (document, accepted) in [(good.clone(), Some(999)), (with_a_bad_signature(good), None)] {
        let mut verifiers: Vec<_> = (0..999).map(|_| Verifier::new(other.clone())).collect();
        verifiers.push(forge.verifier());
        let nonce = nonce();
        let mut answers = Verifier::verify_link_with_each(&verifiers, &document, &nonce, made());
        assert_eq!(answers.position(|answer| answer.is_ok()), accepted);
        let work = verifiers.iter().map(Verifier::work);
        assert_eq!(work.map(|work| work.chains + work.documents).sum::<u64>(), 2);
    }
}

#[test]
fn sharing_that_check_lends_no_verifier_anothers_root_or_rules() {
    let forge = Forge::new();
    let debug = || forge.policy([pcr_set([0; 3])]);
    let verifiers = [
        forge.verifier(),
        Forge::new().verifier(),
        Verifier::new(forge.policy([pcr_set(IMAGE)]).with_max_age(LATER / 2)),
        Verifier::new(danger::allow_debug(debug())),
        Verifier::new(debug()),
    ];
    let link = || stating(&forge, Purpose::Link);
    let https = stating(&forge, Purpose::Https { key: None });
    let other_nonce = Nonce::new(vec![1; 20]).unwrap();
    for (document, nonce, accepted_by) in [
        (link().sign(), nonce(), Some(0)),
        (link().image([0; 3]).sign(), nonce(), Some(3)),
        (link().sign(), other_nonce, None),
        (with_a_bad_signature(link().sign()), nonce(), None),
        (https.sign(), nonce(), None),
        (forge.draft().sign(), nonce(), None),
    ] {
        let now = made() + LATER;
        let shared = Verifier::verify_link_with_each(&verifiers, &document, &nonce, now);
        let shared: Vec<_> = shared.map(rule).collect();
        let alone = verifiers.each_ref().map(|it| rule(it.verify_link(&document, &nonce, now)));
        assert_eq!(shared, alone);
        let accepting = (0..shared.len()).filter(|&index| shared[index] == "accepted");
        assert_eq!(Vec::from_iter(accepting), Vec::from_iter(accepted_by), "{shared:?}");
    }
}
