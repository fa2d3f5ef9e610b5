# Installing and packaging. The Makefile includes this.

.PHONY: install uninstall dist deb

PREFIX ?= /usr/local
# Where the tarball and the Debian package go.
PACKAGES ?= $(BUILD)
MAINTAINER ?= trainpipe developers <trainpipe@localhost>
VERSION := $(shell sed -n 's/.*define TRP_VERSION "\(.*\)"/\1/p' lib/cli/cli.h)

# A tool finds the modules from its own path, so bin and lib stay side by side. Not every shell
# expands the tilde in PREFIX=~/x.
ROOT = "$(DESTDIR)$(if $(filter ~ ~/%,$(firstword $(PREFIX))),$(HOME)$(subst ^~,,^$(PREFIX)),$(PREFIX))"
NAMES := $(notdir $(TOOLS))
PAGES := $(wildcard man/*.[1-9])
page_folder = $(ROOT)/share/man/man$(subst .,,$(suffix $1))
BASH_FOLDER = $(ROOT)/share/bash-completion/completions
# Debian's zsh looks in the first under /usr, and in the second under /usr/local.
ZSH_FOLDER = $(ROOT)/share/zsh/$(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)
SHARE = $(ROOT)/share/trainpipe
# By name, which leaves out the caches and results of whoever has worked there.
EXAMPLES := $(wildcard $(addprefix man/examples/,demo *.jq *.mk *.py *.sh tiny/*.* tiny/checkpoint-*/*))
PYTHON_PACKAGE := lib/python/pyproject.toml $(wildcard $(addprefix lib/python/trainpipe/,*.py py.typed))
REMOVE_FOLDERS = rm -rf $(SHARE)/examples $(SHARE)/python && rm -f $(ROOT)/lib/trainpipe/*.so

# The modules are those that were built: under sudo, their compilers may not be on PATH.
install: all
	@$(REMOVE_FOLDERS)
	install -D -t $(ROOT)/bin $(TOOLS)
	@for module in $(MODULE)/*.so; do \
	    test ! -e $$module || install -D -m 644 -t $(ROOT)/lib/trainpipe $$module || exit; \
	done
	@$(foreach page,$(PAGES),install -D -m 644 -t $(call page_folder,$(page)) $(page) &&) true
	@umask 022 && mkdir -p $(BASH_FOLDER) $(ZSH_FOLDER) && for name in $(NAMES); do \
	    $(BUILD)/bin/$$name --completion bash >$(BASH_FOLDER)/$$name && \
	    $(BUILD)/bin/$$name --completion zsh >$(ZSH_FOLDER)/_$$name || exit; \
	done
	@for file in $(EXAMPLES) $(PYTHON_PACKAGE); do \
	    install -D -m $$(test -x $$file && echo 755 || echo 644) $$file $(SHARE)/$${file#*/} || exit; \
	done

uninstall:
	@$(REMOVE_FOLDERS)
	@rm -f $(foreach name,$(NAMES),$(ROOT)/bin/$(name) $(BASH_FOLDER)/$(name) $(ZSH_FOLDER)/_$(name)) \
	    $(foreach page,$(PAGES),$(call page_folder,$(page))/$(notdir $(page)))
	@rmdir $(SHARE) $(ROOT)/lib/trainpipe 2>/dev/null || true

dist:
	@mkdir -p "$(PACKAGES)"
	tar -czf "$(PACKAGES)/trainpipe-$(VERSION).tar.gz" --transform 's|^|trainpipe-$(VERSION)/|S' \
	    --sort=name --owner=0 --group=0 --mode=a+rX,u+w,go-w \
	    --exclude=__pycache__ --exclude='.*_cache' --exclude=.venv --exclude=results \
	    .ci .clang-format .clang-tidy .gitignore .ruff.toml Makefile README.md cmd lib man tests

# The package depends on what the tools link. The modules load on demand, so MPI is only suggested,
# and the CUDA libraries are the user's own.
DEBIAN = "$(PACKAGES)/deb-stage/debian"

deb: export MAINTAINER := $(MAINTAINER)
deb:
	@tests/need build deb
	rm -rf $(DEBIAN)
	@umask 022 && mkdir -p $(DEBIAN)/trainpipe/DEBIAN
	@$(MAKE) -s $(JOBS) install DESTDIR=$(DEBIAN)/trainpipe PREFIX=/usr
	install -D -m 644 -t $(DEBIAN)/trainpipe/usr/share/doc/trainpipe README.md
	gzip -9nr $(DEBIAN)/trainpipe/usr/share/man
	cd $(DEBIAN)/trainpipe && find . \( -path './usr/bin/*' -o -name '*.so' \) -exec strip --strip-unneeded {} +
	printf 'Source: trainpipe\nMaintainer: %s\n' "$$MAINTAINER" | cat - lib/debian.control >$(DEBIAN)/control
	printf 'trainpipe (%s) unstable; urgency=low\n\n  * Built from source.\n\n -- %s  %s\n' \
	    $(VERSION) "$$MAINTAINER" "$$(date -R)" >$(DEBIAN)/changelog
	cd $(DEBIAN)/.. && dpkg-shlibdeps debian/trainpipe/usr/bin/* && dpkg-gencontrol -Pdebian/trainpipe
	dpkg-deb --root-owner-group --build $(DEBIAN)/trainpipe "$(PACKAGES)"
