//! How full the conntrack table is. Only a level is reported, and it is slow to fall, so no counter causes a write.

use std::{
    io,
    time::{Duration, Instant},
};

use portdrift_model::{ConntrackLevel, ConntrackPressure};

use crate::{
    netlink::malformed,
    proc_file,
    source::{Access, SourceError, SourceResult},
    sysctl,
};

/// In percent of the limit, where `NearlyFull` begins and where it ends.
const HIGH_MARK: u64 = 90;
const LOW_MARK: u64 = 80;
/// How long the higher levels outlast their last sign, while the table stays above the low mark.
const HOLD_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
struct Reading {
    entries: u32,
    limit: u32,
    /// `None` on a kernel without `/proc/net/stat/nf_conntrack`.
    counters: Option<Counters>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    dropped: u32,
    /// A packet that loses a race for its entry is counted here and as dropped, however much room there is.
    failed_inserts: u32,
}

/// Follows the table from one scan to the next.
#[derive(Default)]
pub struct ConntrackTable {
    last: Option<Reading>,
    is_nearly_full: bool,
    last_full: Option<Instant>,
    last_drop: Option<Instant>,
}

impl ConntrackTable {
    /// `None` while the table has enough room.
    pub fn read(&mut self) -> SourceResult<Option<ConntrackPressure>> {
        match Reading::take() {
            Ok(reading) => Ok(self.update(reading, Instant::now())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(SourceError::Absent("the kernel tracks no connections".into()))
            }
            Err(error) => Err(SourceError::failed("the size of the conntrack table", &error, Access::Netlink)),
        }
    }

    fn update(&mut self, reading: Reading, now: Instant) -> Option<ConntrackPressure> {
        let before = self.last.replace(reading);
        let has_same_limit = before.is_some_and(|before| before.limit == reading.limit);
        let was_nearly_full = self.is_nearly_full && has_same_limit;
        self.is_nearly_full = reading.reaches(if was_nearly_full { LOW_MARK } else { HIGH_MARK });
        if !was_nearly_full {
            (self.last_full, self.last_drop) = (None, None);
        }
        if reading.reaches(100) {
            self.last_full = Some(now);
        }
        // The drops before a limit was raised say nothing about the new limit.
        if reading.reaches(if has_same_limit { HIGH_MARK } else { 100 }) && reading.has_dropped_since(before) {
            self.last_drop = Some(now);
        }
        let is_recent = |sign: Option<Instant>| sign.is_some_and(|at| now.duration_since(at) < HOLD_TIME);
        let level = match (is_recent(self.last_drop), is_recent(self.last_full)) {
            (true, _) => ConntrackLevel::Dropping,
            (false, true) => ConntrackLevel::Full,
            (false, false) => ConntrackLevel::NearlyFull,
        };
        self.is_nearly_full.then_some(ConntrackPressure { level, limit: reading.limit })
    }
}

impl Reading {
    fn take() -> io::Result<Self> {
        // These are read first, so that no drop is put down to a limit that has since been changed.
        let statistics = proc_file::read("/proc/thread-self/net/stat/nf_conntrack");
        let number = |name| sysctl::setting(name)?.parse().map_err(|_| malformed("number"));
        let (entries, limit) = (number("netfilter/nf_conntrack_count")?, number("netfilter/nf_conntrack_max")?);
        Ok(Self { entries, limit, counters: statistics.ok().and_then(|text| Counters::parse(&text)) })
    }

    /// A limit of 0 means that there is none.
    fn reaches(&self, percent: u64) -> bool {
        self.limit > 0 && u64::from(self.entries) * 100 >= u64::from(self.limit) * percent
    }

    /// With no counters, a table at its limit is taken to drop: it loses either the new connection or an old one.
    fn has_dropped_since(&self, before: Option<Self>) -> bool {
        let Some(now) = self.counters else { return self.reaches(100) };
        before.and_then(|before| before.counters).is_some_and(|then| {
            now.dropped.wrapping_sub(then.dropped) > now.failed_inserts.wrapping_sub(then.failed_inserts)
        })
    }
}

impl Counters {
    /// The file has a line of column names, and then a line of hexadecimal numbers for each CPU.
    pub fn parse(statistics: &str) -> Option<Self> {
        let (names, rows) = statistics.split_once('\n')?;
        let total = |name: &str| {
            let column = names.split_whitespace().position(|it| it == name)?;
            let value = |row: &str| u32::from_str_radix(row.split_whitespace().nth(column)?, 16).ok();
            rows.lines().try_fold(0u32, |sum, row| Some(sum.wrapping_add(value(row)?)))
        };
        Some(Self { dropped: total("drop")?, failed_inserts: total("insert_failed")? })
    }
}

#[cfg(test)]
mod tests {
    use ConntrackLevel::*;

    use super::*;

    fn reading(entries: u32, dropped: u32) -> Reading {
        Reading { entries, limit: 1000, counters: Some(Counters { dropped, failed_inserts: 0 }) }
    }

    /// The readings are 20 seconds apart.
    fn levels(readings: impl IntoIterator<Item = Reading>) -> Vec<Option<ConntrackLevel>> {
        let (mut table, start) = (ConntrackTable::default(), Instant::now());
        let times = (0..).map(|step| start + Duration::from_secs(20 * step));
        readings.into_iter().zip(times).map(|(reading, now)| Some(table.update(reading, now)?.level)).collect()
    }

    #[test]
    fn a_count_that_wavers_around_a_mark_changes_the_level_once() {
        let counts = [899, 900, 880, 950, 800, 799, 850, 899];
        let high = Some(NearlyFull);
        assert_eq!(levels(counts.map(|it| reading(it, 0))), [None, high, high, high, high, None, None, None]);
    }

    #[test]
    fn dropping_outlasts_its_last_drop_by_a_minute() {
        let readings = [(1000, 7), (990, 9), (950, 9), (1000, 9), (950, 9), (950, 9), (950, 9)];
        let expected = [Full, Dropping, Dropping, Dropping, Full, Full, NearlyFull];
        assert_eq!(levels(readings.map(|(entries, dropped)| reading(entries, dropped))), expected.map(Some));
    }

    #[test]
    fn a_drop_with_another_cause_is_not_counted() {
        assert_eq!(levels([reading(100, 0), reading(100, 50)]), [None, None]);
        let lost_races = Reading { counters: Some(Counters { dropped: 5, failed_inserts: 5 }), ..reading(950, 0) };
        assert_eq!(levels([reading(950, 0), lost_races]), [Some(NearlyFull); 2]);
    }

    #[test]
    fn a_new_limit_counts_at_once() {
        let changed_to = |limit| levels([reading(1000, 0), reading(1000, 5), Reading { limit, ..reading(1000, 9) }])[2];
        assert_eq!([900, 1100, 1200, 0].map(changed_to), [Some(Dropping), Some(NearlyFull), None, None]);
    }

    #[test]
    fn with_no_counters_a_table_at_its_limit_drops() {
        let uncounted = |entries| Reading { counters: None, ..reading(entries, 0) };
        assert_eq!(levels([999, 1000].map(uncounted)), [Some(NearlyFull), Some(Dropping)]);
    }

    #[test]
    fn the_counters_of_all_cpus_are_added() {
        let statistics = "entries insert_failed drop early_drop\n00000040  00000001 0000000a 00000003\n\
                          00000040  00000000 00000010 00000000\n";
        assert_eq!(Counters::parse(statistics), Some(Counters { dropped: 26, failed_inserts: 1 }));
    }
}
