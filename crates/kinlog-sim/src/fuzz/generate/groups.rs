//! The patterns about further groups, upgrades, roles and invitations.

use kinlog::Format;
use rand::RngExt;

use super::{Generator, GroupPlan, Pattern};
use crate::fuzz::story::{MAX_GROUPS, MachineNo};
use crate::fuzz::verbs::Verb;

/// Each of these is in the mix of a story about people with a chance of one in three.
pub(super) const PATTERNS: &[Pattern] = &[
    Generator::another_group,
    Generator::upgrades,
    Generator::reader,
    Generator::admins_apart,
    Generator::restore_messages,
    Generator::invitation,
    Generator::invitation_apart,
];

impl Generator {
    /// Founds a group, if the story has room for one, and makes it the present one.
    pub(super) fn found(&mut self, founder: MachineNo, format: Format) {
        if self.groups.len() == MAX_GROUPS {
            return;
        }
        self.groups.push(GroupPlan { admins: vec![founder], members: vec![founder], format });
        self.group = self.groups.len();
        let verb = match format {
            Format::V1 => self.pick(&[Verb::FoundOld, Verb::FoundOldFromJoin]),
            _ => self.pick(&[Verb::Found, Verb::FoundFromJoin]),
        };
        self.now(founder, verb, 0);
    }

    /// Has the founder of the present group add someone, and tell it.
    pub(super) fn recruit(&mut self, verb: Verb) -> MachineNo {
        let founder = self.plan().admins[0];
        let mut other = self.rng.random_range(0..self.setup.members);
        if other == founder {
            other = (founder + 1) % self.setup.members;
        }
        self.now(founder, verb, other);
        let carrier = self.pick(&[Verb::Dial, Verb::SendBundle]);
        self.now(founder, carrier, other);
        let plan = &mut self.groups[self.group - 1];
        plan.members.push(other);
        plan.admins.extend((verb == Verb::AddAdmin).then_some(other));
        other
    }

    /// Upgrades the present group, if it needs that.
    pub(super) fn need_format_2(&mut self) {
        if self.plan().format == Format::V1 {
            self.groups[self.group - 1].format = Format::V2;
            self.now(self.plan().admins[0], Verb::Upgrade, 0);
            self.now(0, Verb::Wait, 400);
        }
    }

    fn another_group(&mut self) {
        let founder = self.member();
        let format = self.pick(&[Format::V1, Format::V2, Format::V2]);
        self.found(founder, format);
        let verb = self.pick(&[Verb::Add, Verb::AddAdmin, Verb::AddCard, Verb::AddCard]);
        self.recruit(verb);
    }

    /// An admin upgrades, while another does so too, or takes its role away.
    fn upgrades(&mut self) {
        if self.plan().format != Format::V1 {
            let founder = self.member();
            self.found(founder, Format::V1);
        }
        let first = self.plan().admins[0];
        let second = self.second_admin();
        self.groups[self.group - 1].format = Format::V2;
        self.cut_off(second);
        self.now(second, Verb::Upgrade, 0);
        let verb = self.pick(&[Verb::Publish, Verb::Rename, Verb::Invite, Verb::PublishAsAdmin]);
        self.now(second, verb, 1);
        let verb = self.pick(&[Verb::Upgrade, Verb::Demote, Verb::Demote, Verb::Exclude]);
        self.now(first, verb, second);
        let carrier = self.member_except(second);
        self.now(second, Verb::SendBundle, carrier);
    }

    fn reader(&mut self) {
        self.need_format_2();
        let admin = self.admin();
        let (verb, reader) = match self.rng.random() {
            true => (Verb::AddReader, self.spare(admin)),
            false => (Verb::DemoteToReader, self.member_except(admin)),
        };
        self.now(admin, verb, reader);
        self.now(reader, Verb::Publish, 0);
        self.now(admin, Verb::SendBundle, reader);
        self.now(reader, Verb::Publish, 0);
        if self.rng.random() {
            self.now(admin, Verb::PromoteToMember, reader);
            self.later(reader, Verb::Publish);
        }
    }

    /// An admin publishes as one and renames, while another renames, demotes it or excludes it.
    fn admins_apart(&mut self) {
        self.need_format_2();
        let first = self.plan().admins[0];
        let second = self.second_admin();
        self.cut_off(second);
        for verb in [Verb::PublishAsAdmin, Verb::Publish, Verb::Rename] {
            self.now(second, verb, 0);
        }
        let verb =
            self.pick(&[Verb::Rename, Verb::Demote, Verb::DemoteToReader, Verb::ExcludeKeeping]);
        self.now(first, verb, second);
        self.now(second, Verb::SendBundle, first);
    }

    /// A member's last message reaches an admin too late, and that brings it back.
    fn restore_messages(&mut self) {
        self.need_format_2();
        let admin = self.admin();
        let target = self.member_except(admin);
        let carrier = self.member_except(target);
        self.cut_off(admin);
        self.now(target, Verb::Publish, 0);
        self.now(target, Verb::SendBundle, carrier);
        let verb = self.pick(&[Verb::Exclude, Verb::DemoteToReader, Verb::RemoveDevice]);
        self.now(admin, verb, target);
        self.now(carrier, Verb::SendBundle, admin);
        self.now(target, Verb::SendBundle, admin);
        self.now(admin, Verb::RestoreMessages, target);
    }

    /// Someone joins, perhaps after the issuer has died or the invitation has ended.
    fn invitation(&mut self) {
        let (issuer, member) = self.invite();
        let bearer = self.spare(issuer);
        let admin = self.admin();
        match self.rng.random_range(0..8) {
            0 | 1 => self.now(admin, Verb::Revoke, 0),
            2 => {
                let verb =
                    self.pick(&[Verb::Exclude, Verb::ExcludeKeepingInvitations, Verb::Demote]);
                let target = self.member_except(admin);
                self.now(admin, verb, target);
            }
            3 | 4 => {
                self.now(issuer, Verb::Kill, 0);
                self.later(issuer, Verb::Restart);
            }
            _ => {}
        }
        self.interruptible((bearer, Verb::Join, member), &[bearer, bearer, member, issuer]);
        self.groups[self.group - 1].members.push(bearer);
    }

    /// A member who is cut off admits someone, while the issuer admits another or revokes.
    fn invitation_apart(&mut self) {
        self.need_format_2();
        let (issuer, member) = self.invite();
        let bearer = self.spare(issuer);
        self.alone(bearer, member);
        self.now(bearer, Verb::Join, member);
        if self.rng.random_ratio(1, 3) {
            self.now(issuer, Verb::Revoke, 0);
        } else {
            let second = self.spare(issuer);
            self.now(second, Verb::Join, issuer);
        }
    }

    /// The bearer reaches only a replica, which may then lose power.
    pub(super) fn invitation_at_replica(&mut self) {
        self.need_format_2();
        let replica = self.rng.random_range(self.setup.peers..self.setup.machines());
        if self.group > 1 {
            self.now(self.plan().admins[0], Verb::NameReplicas, 0);
        }
        let (issuer, _) = self.invite();
        self.now(issuer, Verb::SendBundle, replica);
        let bearer = self.spare(issuer);
        if self.rng.random_ratio(1, 3) {
            // Only the replica hears of a second invitation.
            self.cut_off(issuer);
            self.now(issuer, Verb::Invite, 1);
            self.now(issuer, Verb::SendBundle, replica);
        }
        self.alone(bearer, replica);
        self.interruptible((bearer, Verb::Join, replica), &[bearer, replica]);
        let admin = self.admin();
        match self.rng.random_range(0..6) {
            0 | 1 => self.now(replica, Verb::PowerCut, 0),
            3 | 4 => {
                // A member meets the replica, and dies as it takes the request.
                let member = self.member();
                self.now(replica, Verb::Reconnect, 0);
                self.now(member, Verb::Dial, replica);
                self.die(member, 6);
                self.now(0, Verb::Wait, 700);
            }
            2 => self.now(admin, Verb::Revoke, 0),
            _ => {}
        }
    }

    /// Returns the issuer, and a member that it has told.
    fn invite(&mut self) -> (MachineNo, MachineNo) {
        let issuer = self.admin();
        let member = self.member_except(issuer);
        let verb = self.pick(&[Verb::Invite, Verb::Invite, Verb::Invite, Verb::InviteReaders]);
        let uses = self.pick(&[1, 1, 1, 3]);
        self.now(issuer, verb, uses);
        self.now(issuer, Verb::SendBundle, member);
        (issuer, member)
    }

    fn second_admin(&mut self) -> MachineNo {
        if let Some(&second) = self.plan().admins.get(1) {
            return second;
        }
        let (first, second) = (self.plan().admins[0], self.recruit(Verb::AddAdmin));
        self.now(first, Verb::Promote, second);
        self.now(first, Verb::SendBundle, second);
        second
    }

    pub(super) fn alone(&mut self, who: MachineNo, with: MachineNo) {
        self.now(who, Verb::AloneWith, with);
        self.later(with, Verb::Reconnect);
        self.later(who, Verb::Reconnect);
    }
}
