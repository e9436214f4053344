//! What a search may do.

use std::collections::BTreeMap;
use std::fmt;

use kinlog_core::entry::HistoryPolicy;

const DEFAULTS: &str = "calls=2 kinds=add,exclude,rotate,heal,publish,repair devices=5 callers=2 \
    admins=2 targets=3 newcomers=0 fan-out=2 history=shared orders=all promises=1,2,3,6 seed=0";

/// A device's number. The founder has 0.
pub(crate) type Who = usize;

/// Something that a device is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Call {
    Add(Who),
    Exclude(Who),
    Demote(Who),
    Leave,
    Rotate,
    Heal,
    Publish,
    Repair,
    /// Goes back to a backup from before the first call, which has neither its entries nor its keys.
    Restore,
}

pub(crate) struct Bounds {
    /// How many calls all devices make between them.
    pub(crate) calls: usize,
    /// What each call can be.
    pub(crate) menu: Vec<Call>,
    pub(crate) devices: usize,
    /// The first so many devices make calls. All are checked, and all take part in settling.
    pub(crate) callers: usize,
    /// The first so many begin as admins.
    pub(crate) admins: usize,
    /// The last so many begin outside the group.
    pub(crate) newcomers: usize,
    pub(crate) fan_out: usize,
    pub(crate) history: HistoryPolicy,
    /// Whether a view is applied in every order, or only in one for each entry that can come last.
    pub(crate) all_orders: bool,
    pub(crate) promises: Vec<usize>,
    pub(crate) seed: usize,
    settings: BTreeMap<String, String>,
}

impl Bounds {
    /// Reads words of the form `name=value`, of which a later one overrides an earlier one.
    pub(crate) fn parse(text: &str) -> Self {
        let pair = |word: &str| {
            let (name, value) = word.split_once('=').expect("a bound is written name=value");
            (name.to_owned(), value.to_owned())
        };
        let mut settings = BTreeMap::from_iter(DEFAULTS.split_whitespace().map(pair));
        for (name, value) in text.split_whitespace().map(pair) {
            assert!(settings.insert(name.clone(), value).is_some(), "`{name}` is not a bound");
        }
        let parse = |text: &str| text.parse().unwrap_or_else(|_| panic!("`{text}` is no number"));
        let number = |name: &str| parse(&settings[name]);
        let is_first = |name: &str, choices: [&str; 2]| {
            assert!(choices.contains(&&settings[name][..]), "`{name}` is one of {choices:?}");
            settings[name] == choices[0]
        };
        let [devices, targets, newcomers] = ["devices", "targets", "newcomers"].map(number);
        let named = || (0..devices).filter(|who| *who < targets || who + newcomers >= devices);
        let calls = |kind| match kind {
            "add" => named().map(Call::Add).collect(),
            "exclude" => named().map(Call::Exclude).collect(),
            "demote" => named().map(Call::Demote).collect(),
            "leave" => vec![Call::Leave],
            "rotate" => vec![Call::Rotate],
            "heal" => vec![Call::Heal],
            "publish" => vec![Call::Publish],
            "repair" => vec![Call::Repair],
            "restore" => vec![Call::Restore],
            other => panic!("`{other}` is not a kind of call"),
        };
        Self {
            calls: number("calls"),
            menu: settings["kinds"].split(',').flat_map(calls).collect(),
            devices,
            callers: number("callers"),
            admins: number("admins"),
            newcomers,
            fan_out: number("fan-out"),
            history: match is_first("history", ["shared", "from-join"]) {
                true => HistoryPolicy::Shared,
                false => HistoryPolicy::FromJoin,
            },
            all_orders: is_first("orders", ["all", "tips"]),
            promises: settings["promises"].split(',').map(parse).collect(),
            seed: number("seed"),
            settings,
        }
    }
}

impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("bounds:")?;
        self.settings.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}
