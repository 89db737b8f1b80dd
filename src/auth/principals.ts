// The part of the config that decides access. It is declared here so that `auth` does not depend on `config`.

/** One filter of a `permit` or `deny` list. */
export interface PermitRule {
  action: 'pub' | 'sub'
  effect: 'permit' | 'deny'
  filter: string
  line?: number
}

export interface PrincipalConfig {
  username: string
  password?: string
  serialnumber?: string
  fingerprint?: string
  from: string[]
  permissions: PermitRule[]
  line?: number
}

export interface AccessConfig {
  principals: PrincipalConfig[]
  anonymous?: { permissions: PermitRule[]; from: string[] }
  plugins: { name: string }[]
}
