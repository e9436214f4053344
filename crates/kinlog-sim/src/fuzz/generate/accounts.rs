//! The patterns about accounts: linking, removing and recovering, and what a thief does meanwhile.

use kinlog::Format;
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::{Generator, Pattern};
use crate::fuzz::story::MachineNo;
use crate::fuzz::verbs::Verb;

/// Each of these is in the mix of a story about people with a chance of one in three.
pub(super) const PATTERNS: &[Pattern] = &[
    |generator| _ = generator.new_account(),
    Generator::link_devices,
    Generator::link_devices,
    Generator::lost_device,
    Generator::stolen_device,
    Generator::thief_acts_first,
    Generator::thiefs_group,
    Generator::removal_left_dangling,
    Generator::removal_left_dangling,
    Generator::removal_in_one_group,
    Generator::recovery,
];

impl Generator {
    /// Has a peer that is in no account make one, and returns its number.
    fn new_account(&mut self) -> usize {
        let mut free = Vec::from_iter((0..self.setup.members).chain(self.spares.last().copied()));
        free.retain(|who| self.accounts.iter().all(|devices| !devices.contains(who)));
        let who = free.choose(&mut self.rng).copied().unwrap_or_else(|| self.peer());
        self.interruptible((who, Verb::MakeAccount, 0), &[who]);
        if self.setup.replicas > 0 && self.rng.random() {
            self.now(who, Verb::NameAccountReplicas, 0);
        }
        if who >= self.setup.members {
            let admin = self.admin();
            self.now(admin, Verb::AddCard, who);
            self.now(admin, Verb::SendBundle, who);
            self.spares.retain(|&spare| spare != who);
        }
        self.accounts.push(vec![who]);
        self.accounts.len() - 1
    }

    /// Usually the account that has most devices, since a run has few peers to share among them.
    fn account(&mut self) -> usize {
        let largest = (0..self.accounts.len()).rev().max_by_key(|&it| self.accounts[it].len());
        match largest {
            Some(_) if self.rng.random_ratio(1, 4) => self.rng.random_range(0..self.accounts.len()),
            Some(largest) => largest,
            None => self.new_account(),
        }
    }

    fn link_devices(&mut self) {
        let account = self.account();
        let issuer = self.link_to(account);
        match self.rng.random_range(0..5) {
            0 => _ = self.link_to(account),
            2 => {
                // Someone else adds the new device to a group, which it need not want.
                let (new, founder) = (self.newest_device(account), self.member_except(issuer));
                self.found(founder, Format::V2);
                self.now(founder, Verb::Add, new);
            }
            1 => {
                let other = self.peer_except(issuer);
                self.now(other, Verb::ReuseLink, issuer);
            }
            _ => {}
        }
    }

    /// Links a device, which may bring a group of its own, or be a member already. Returns the issuer.
    fn link_to(&mut self, account: usize) -> MachineNo {
        let any = self.pick(&self.accounts[account].clone());
        let issuer = self.pick(&[any, self.newest_device(account)]);
        let new =
            if self.rng.random_ratio(1, 6) { self.peer_except(issuer) } else { self.spare(issuer) };
        if self.rng.random_ratio(1, 4) {
            let (group, format) = (self.group, self.pick(&[Format::V1, Format::V2, Format::V2]));
            self.found(new, format);
            if self.rng.random() {
                self.recruit(Verb::Add);
            }
            self.group = self.pick(&[group, self.group]);
        }
        self.interruptible((new, Verb::Link, issuer), &[new, issuer]);
        self.accounts[account].push(new);
        issuer
    }

    fn newest_device(&self, account: usize) -> MachineNo {
        *self.accounts[account].last().expect("an account keeps a device")
    }

    /// Two devices of one account. The second is struck from the plan.
    fn keeper_and_lost(&mut self) -> (usize, MachineNo, MachineNo) {
        let account = self.account();
        if self.accounts[account].len() < 2 || self.rng.random_ratio(1, 4) {
            self.link_to(account);
        }
        self.accounts[account].shuffle(&mut self.rng);
        let lost = self.accounts[account].pop().expect("it has two devices");
        (account, self.accounts[account][0], lost)
    }

    fn unlink(&mut self, keeper: MachineNo, lost: MachineNo) {
        let verb = self.pick(&[Verb::Unlink, Verb::UnlinkWithPhrase]);
        self.interruptible((keeper, verb, lost), &[keeper]);
    }

    fn lost_device(&mut self) {
        let (_, keeper, lost) = self.keeper_and_lost();
        let remover = if self.rng.random_ratio(1, 8) { lost } else { keeper };
        self.unlink(remover, lost);
        self.now(keeper, Verb::Publish, 0);
        match self.rng.random_range(0..6) {
            0 | 1 => self.now(keeper, Verb::UnlinkWithPhrase, lost),
            2 => self.later(lost, Verb::MakeAccount),
            3 => self.now(lost, Verb::Link, keeper),
            _ => {}
        }
    }

    /// A device does not hear of its removal, goes on acting as the person, and tells a member.
    fn stolen_device(&mut self) {
        let (_, keeper, thief) = self.keeper_and_lost();
        self.cut_off(thief);
        self.unlink(keeper, thief);
        self.thieve(thief, keeper);
    }

    /// A thief links a device of its own, which a group hears of and the account's other devices do not.
    fn thief_acts_first(&mut self) {
        self.need_format_2();
        let (_, keeper, thief) = self.keeper_and_lost();
        let puppet = self.spare(thief);
        self.alone(puppet, thief);
        self.now(puppet, Verb::Link, thief);
        self.now(thief, Verb::SendBundle, keeper);
        self.unlink(keeper, thief);
        self.now(keeper, Verb::Publish, 0);
    }

    /// A device that has not heard of its removal founds a group, which seats the device that removed it.
    fn thiefs_group(&mut self) {
        let account = self.account();
        let thief = self.link_to(account);
        let keeper = self.newest_device(account);
        self.accounts[account].retain(|&device| device != thief);
        self.cut_off(thief);
        self.unlink(keeper, thief);
        self.found(thief, Format::V2);
        if self.rng.random() {
            self.recruit(Verb::Add);
        }
    }

    fn thieve(&mut self, thief: MachineNo, victim: MachineNo) {
        let other = self.member_except(thief);
        for _ in 0..self.rng.random_range(1..=2) {
            match self.rng.random_range(0..7) {
                0 | 1 => self.now(thief, Verb::Unlink, victim),
                2 => self.now(thief, Verb::Exclude, other),
                3 | 4 => {
                    let puppet = self.spare(thief);
                    self.alone(puppet, thief);
                    self.now(puppet, Verb::Link, thief);
                }
                _ => {
                    self.found(thief, Format::V2);
                    if self.rng.random() {
                        self.recruit(Verb::Add);
                    }
                }
            }
        }
        self.now(thief, Verb::Publish, 0);
        self.now(thief, Verb::SendBundle, other);
    }

    /// The remover dies once the account's own group has the removal. It, or a third device, then
    /// publishes before its watcher has done anything.
    fn removal_left_dangling(&mut self) {
        self.need_format_2();
        let (account, keeper, lost) = self.keeper_and_lost();
        let verb = self.pick(&[Verb::Unlink, Verb::UnlinkWithPhrase]);
        let entries = self.rng.random_range(1..=4);
        // A node that starts up repairs at once only where it wrote last.
        self.now(lost, Verb::Rotate, 0);
        self.now(lost, Verb::SendBundle, keeper);
        self.now(keeper, Verb::DieAfter, entries);
        self.now(keeper, verb, lost);
        self.now(keeper, Verb::Restart, 0);
        let writer = *self.accounts[account].choose(&mut self.rng).expect("the keeper is in it");
        if writer != keeper {
            let time = self.pick(&[10, 60, 400]);
            self.now(0, Verb::Wait, time);
        }
        let verb = self.pick(&[Verb::Publish, Verb::Publish, Verb::Rotate, Verb::Repair]);
        self.now(writer, verb, 0);
        if self.rng.random() {
            self.later(keeper, Verb::Retry);
        }
    }

    /// An admin or a sibling removes a device from one group, and the account keeps it.
    fn removal_in_one_group(&mut self) {
        self.need_format_2();
        let (account, sibling, device) = self.keeper_and_lost();
        self.accounts[account].push(device);
        let admins = self.plan().admins.iter().copied();
        let stranger = admins.rev().find(|admin| !self.accounts[account].contains(admin));
        let remover = stranger.filter(|_| self.rng.random_ratio(2, 3)).unwrap_or(sibling);
        self.now(sibling, Verb::SendBundle, remover);
        self.now(remover, Verb::RemoveDevice, device);
        self.now(remover, Verb::Publish, 0);
        self.now(remover, Verb::SendBundle, sibling);
        match self.rng.random_range(0..3) {
            0 => _ = self.link_to(account),
            _ => self.found(sibling, Format::V2),
        }
    }

    /// A new device takes an account over, whose old ones are dead or stolen.
    fn recovery(&mut self) {
        self.need_format_2();
        let account = self.account();
        let old = self.accounts[account][0];
        let (new, member) = (self.spare(old), self.member_except(old));
        self.now(old, Verb::Publish, 0);
        self.now(old, Verb::SendBundle, member);
        let is_stolen = self.rng.random();
        if is_stolen {
            self.cut_off(old);
        } else {
            self.now(old, Verb::Kill, 0);
        }
        self.interruptible((new, Verb::Recover, old), &[new, new, new, member]);
        self.now(new, Verb::Publish, 0);
        self.accounts[account] = vec![new];
        if is_stolen {
            self.thieve(old, new);
        } else if self.rng.random_ratio(1, 3) {
            // The old device turns up, and still offers links to the account's earlier group.
            self.now(old, Verb::Restart, 0);
            self.now(new, Verb::Link, old);
        }
    }
}
