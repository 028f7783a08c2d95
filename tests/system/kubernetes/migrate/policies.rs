//! A move never makes a volume easier to lose.

use super::Site;
use crate::harness::*;

#[test]
fn a_moved_volume_has_retain_unless_the_operator_keeps_delete() {
    let site = Site::shared();
    let images = ["a", "b", "c"].map(|claim| site.provision(claim));
    let plan = site.run("").ok();
    assert!(
        plan.starts_with("Moved volumes get the reclaim policy Retain")
            && plan.matches("--keep-delete-policy").count() == 1,
        "{plan}"
    );
    site.migrate("--apply pvc/a").is(0, &["a moved"]);
    site.assert_moved("a", &images[0]);

    site.set_policy("c", "Retain");
    let report = site.run("--apply --keep-delete-policy").ok();
    assert!(report.starts_with("Volumes that keep the reclaim policy Delete have no trash"), "{report}");
    assert_eq!(["a", "b", "c"].map(|claim| site.policy(claim)), ["Retain", "Delete", "Retain"]);

    assert_has(site.run("--apply --undo").ok(), "get it back");
    assert_eq!(["a", "b", "c"].map(|claim| site.policy(claim)), ["Delete", "Delete", "Retain"]);
}

#[test]
fn a_retain_that_someone_may_have_set_between_two_runs_stays() {
    let site = Site::shared();
    for step in ["save", "retain", "delete", "create", "restore-policy"] {
        let image = site.provision(step);
        let flags = format!("--apply --keep-delete-policy pvc/{step}");
        site.kill_after(step, &flags);
        site.set_policy(step, "Retain");
        let outcome = site.migrate(&flags).is(0, &[&format!("{step} moved")]);
        assert_has(outcome.entries()[step]["notes"].to_string(), "it keeps Retain");
        site.assert_moved(step, &image);
        site.migrate(&format!("{flags} --undo")).is(0, &[&format!("{step} moved")]);
        site.assert_in_tree_with(step, &image, "Retain");
    }
}

#[test]
fn a_resumed_move_keeps_delete_only_if_both_runs_ask_for_it() {
    let site = Site::shared();
    for (claim, flag, policy) in [("a", "", "Retain"), ("b", "--keep-delete-policy", "Delete")] {
        site.provision(claim);
        site.kill_after("remove-finalizers", &format!("--apply --keep-delete-policy pvc/{claim}"));
        site.migrate(&format!("--apply {flag} pvc/{claim}")).is(0, &[&format!("{claim} moved")]);
        assert_eq!(site.policy(claim), policy);
    }
}
