# The account's group does not fit on the new device's disk. The call must say that, and succeed once there
# is room.
story seed=109 peers=4 members=2 admins=2 replicas=0 readd-size=256 from-join=0 delay-ms=50 format=2 accounts=2 wary=2
c has-room-for 3316
c links-to a
c retries
