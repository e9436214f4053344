# a founded the account, and has been removed from it. Making it again must not report success.
story seed=1 readd-size=256 from-join=0 delay-ms=5 format=2 peers=3 members=2 admins=1 replicas=0 accounts=1
c links-to a
c unlinks a
a waits 1500
a makes-account
