package localdb

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// account is who a PostgreSQL program runs as. The zero value is the current user, which PostgreSQL accepts
// unless it is root.
type account struct{ UID, GID uint32 }

func (a account) credential() *syscall.Credential {
	if a == (account{}) {
		return nil
	}
	return &syscall.Credential{Uid: a.UID, Gid: a.GID}
}

// ownerOf is the zero account if path is missing.
func ownerOf(path string) account {
	var stat syscall.Stat_t
	_ = syscall.Stat(path, &stat)
	return account{stat.Uid, stat.Gid}
}

// serverAccount is, for root, the cluster's owner or else an id that no account has: nobody can log in as it, so
// nobody else can reach the socket or the server's memory.
func (d dataDir) serverAccount() account {
	if os.Geteuid() != 0 {
		return account{}
	}
	if owner := ownerOf(d.path(homeDir)); owner.UID != 0 {
		return owner
	}
	// Above the ids that useradd gives out, and below systemd's dynamic users.
	for id := uint32(60900); ; id++ {
		_, userErr := user.LookupId(fmt.Sprint(id))
		_, groupErr := user.LookupGroupId(fmt.Sprint(id))
		if userErr != nil && groupErr != nil {
			return account{id, id}
		}
	}
}

// setupAccount is, for root, who runs initdb, which insists on an id that has a name.
func setupAccount() (account, error) {
	if os.Geteuid() != 0 {
		return account{}, nil
	}
	for _, name := range []string{"postgres", "nobody"} {
		if found, err := user.Lookup(name); err == nil {
			uid, uidErr := strconv.ParseInt(found.Uid, 10, 64)
			gid, gidErr := strconv.ParseInt(found.Gid, 10, 64)
			return account{uint32(uid), uint32(gid)}, errors.Join(uidErr, gidErr)
		}
	}
	return account{}, errors.New("PostgreSQL refuses to run as root, and there is no user postgres or nobody; run semel as another user")
}

// take makes the account the owner of dir and all within it.
func (a account) take(dir string) error {
	if a == (account{}) {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		// Even a change to the same owner would alter the copy mark.
		if err != nil || ownerOf(filepath.Join(dir, name)) == a {
			return err
		}
		return root.Lchown(name, int(a.UID), int(a.GID))
	})
}
