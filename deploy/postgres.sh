# The PostgreSQL containers of docker-compose.yml:
#
#   postgres.sh password       make the password of the role "idem", once
#   postgres.sh primary        run a server that has that role and its database
#   postgres.sh replica HOST   run a streaming replica of HOST
set -eu

pgpass=/secrets/pgpass
# The volume is not at /var/lib/postgresql/data, where images from 18 on can't take one.
data=/var/lib/postgresql/cluster

if [ "$1" = password ]; then
    if [ ! -f "$pgpass" ]; then
        password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "*:*:*:idem:${password:?}" >"$pgpass.new"
        mv "$pgpass.new" "$pgpass"
    fi
    exit
fi

# The directory is made under another name, so that an interrupted start begins again.
if [ ! -d "$data" ]; then
    read -r line <"$pgpass"
    password=${line##*:}
    rm -rf "$data.new"
    if [ "$1" = replica ]; then
        PGPASSWORD=$password pg_basebackup --host="$2" --username=idem --pgdata="$data.new" \
            --write-recovery-conf --checkpoint=fast
    else
        initdb --pgdata="$data.new" --no-locale --encoding=UTF8 --auth-local=peer --auth-host=scram-sha-256
        printf 'host %s idem samenet scram-sha-256\n' idem replication >>"$data.new/pg_hba.conf"
        printf '%s\n' "CREATE ROLE idem LOGIN REPLICATION PASSWORD '$password'" "CREATE DATABASE idem OWNER idem" |
            postgres --single -D "$data.new" -c exit_on_error=on postgres >/dev/null
    fi
    mv "$data.new" "$data"
fi

# wal_keep_size is how far a stopped replica can fall behind and still catch up.
exec postgres -D "$data" -c listen_addresses='*' -c wal_keep_size=1GB
