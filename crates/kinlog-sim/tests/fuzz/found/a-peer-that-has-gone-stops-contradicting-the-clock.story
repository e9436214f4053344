# The time that a peer had told counted for ever, so a node whose clock was right erased no key.
history seed=1 peers=2 members=2 admins=1 replicas=0 fan-out=0 from-join=0 retention-hours=48
a publishes 1
b has-its-clock-behind 576000
a gathers
b is-switched-off
a waits-minutes 20000
a waits-minutes 6000
a is-robbed
