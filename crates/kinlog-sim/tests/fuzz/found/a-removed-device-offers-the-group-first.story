# A device that has been removed is the first to offer the group. A later offer by a device that has not must count too.
story seed=9825 peers=4 members=2 admins=2 replicas=0 readd-size=256 from-join=0 delay-ms=0 discovery=0 low-power=0 format=2 accounts=1 wary=2 rest-s=2 fan-out=0
d links-to a
a remove-device d
a founds in 4
c links-to d
b is-alone-with a
b links-to a
d dies-after-entries 1
d unlinks a
