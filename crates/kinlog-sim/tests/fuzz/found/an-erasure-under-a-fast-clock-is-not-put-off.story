# The payload was to go a day after the time that the clock had shown, which was over a year away.
history seed=1 peers=2 members=2 admins=1 replicas=0 fan-out=0 from-join=0 retention-hours=0
a publishes 1
a has-its-clock-ahead 576000
a erases 0
a has-its-clock-ahead 0
a waits-minutes 4320
